#include "cli/input.h"

#include <errno.h>
#include <stdio.h>

#include "base/error.h"

/* The daemon has its own, lower limit. */
#define INPUT_MAX_MIB 1024

GBytes *read_standard_input(int max_mib, GError **error)
{
    g_autoptr(GByteArray) input = g_byte_array_new();
    uint8_t block[1 << 16];
    for (size_t size; (size = fread(block, 1, sizeof block, stdin));) {
        if (input->len + size > (size_t)max_mib << 20) {
            error_set(error, ERROR_TOO_LARGE, "standard input is over %d MiB; send a file's name instead",
                      max_mib);
            return NULL;
        }
        g_byte_array_append(input, block, (unsigned)size);
    }
    if (ferror(stdin)) {
        error_set(error, ERROR_INVALID, "cannot read standard input: %s", g_strerror(errno));
        return NULL;
    }
    return g_byte_array_free_to_bytes(g_steal_pointer(&input));
}

GBytes *read_operand(const char *operand, GError **error)
{
    if (g_strcmp0(operand, "-") == 0)
        return read_standard_input(INPUT_MAX_MIB, error);
    return g_bytes_new(operand, operand ? strlen(operand) : 0);
}
