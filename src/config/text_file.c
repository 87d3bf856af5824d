#include "config/source.h"

#include "base/error.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static bool check_file(const char *path, GError **error)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return error_set(error, ERROR_INVALID, "%s: cannot be read: %s; check the path and its permissions",
                         path, g_strerror(errno));
    if (!S_ISREG(status.st_mode))
        return error_set(error, ERROR_INVALID, "%s: this is not a regular file; name one", path);
    return status.st_size <= FILE_BYTES_MAX ||
           error_set(error, ERROR_INVALID, "%s: the file is too large; keep it under %dMB", path,
                     FILE_BYTES_MAX >> 20);
}

char *read_text_file(const char *path, GError **error)
{
    g_autofree char *text = NULL;
    g_autoptr(GError) cause = NULL;
    size_t size;
    if (!check_file(path, error))
        return NULL;
    if (!g_file_get_contents(path, &text, &size, &cause)) {
        error_set(error, ERROR_INVALID, "%s: %s; let taskd's user read it", path, cause->message);
        return NULL;
    }
    const char *end;
    if (!g_utf8_validate_len(text, size, &end)) {
        unsigned line = 1;
        for (const char *at = text; at < end; at++)
            line += *at == '\n';
        error_set(error, ERROR_INVALID, "%s:%u: this is not UTF-8 text; save the file as UTF-8", path, line);
        return NULL;
    }
    return g_strdup(text + (g_str_has_prefix(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0));
}
