#include "cli/input.h"

#include <errno.h>
#include <stdio.h>

#include "base/error.h"

/* The daemon has its own, lower limit. This one keeps endless input from filling the memory. */
#define INPUT_MAX_MIB 1024

GBytes *read_standard_input(GError **error)
{
    g_autoptr(GByteArray) input = g_byte_array_new();
    uint8_t block[1 << 16];
    for (size_t size; (size = fread(block, 1, sizeof block, stdin));) {
        if (input->len + size > (size_t)INPUT_MAX_MIB << 20) {
            error_set(error, ERROR_TOO_LARGE, "standard input is over %d MiB; send a file's name instead",
                      INPUT_MAX_MIB);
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
