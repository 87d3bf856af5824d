/*
 * What makes one version of a program: its command, and the file that was put in a plugin folder or the files
 * that `watch` names. Only the first kind is copied, since nobody knows what else a program will read.
 */
#include <errno.h>
#include <stdio.h>

#include "base/error.h"
#include "runner/program/program.h"

#define SOURCE_MAX_BYTES (64 << 20)

void program_list_watched(const struct plugin_settings *settings, GPtrArray *paths)
{
    g_autofree char *directory = g_canonicalize_filename(settings->directory ?: ".", NULL);
    for (char **path = settings->watch; path && *path; path++)
        g_ptr_array_add(paths, g_canonicalize_filename(*path, directory));
}

static void hash_content(GChecksum *checksum, const char *path)
{
    FILE *stream = g_file_test(path, G_FILE_TEST_IS_REGULAR) ? fopen(path, "rbe") : NULL;
    guchar block[16384];
    for (size_t size; stream && (size = fread(block, 1, sizeof block, stream)) > 0;)
        g_checksum_update(checksum, block, (gssize)size);
    if (stream)
        fclose(stream);
}

static void note_watched(const struct copy_request *request, struct plugin_file *file, GChecksum *checksum)
{
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    program_list_watched(request->settings, paths);
    for (unsigned i = 0; i < paths->len; i++) {
        struct file_identity identity = copy_request_note_source(request, paths->pdata[i]);
        file->touched = file->touched * 31 + identity.inode + (uint64_t)identity.modified_ns;
        hash_content(checksum, paths->pdata[i]);
    }
}

static bool copy_source(const struct copy_request *request, struct plugin_file *file, GChecksum *checksum,
                        GError **error)
{
    struct stat status;
    if (stat(request->path, &status) == 0 && (!S_ISREG(status.st_mode) || status.st_size > SOURCE_MAX_BYTES))
        return error_set(error, ERROR_INVALID, "it is not a regular file of at most 64MB");
    g_autofree char *text = NULL;
    size_t size;
    g_autoptr(GError) cause = NULL;
    if (!g_file_get_contents(request->path, &text, &size, &cause))
        return error_set(error, ERROR_INVALID, "it cannot be read: %s", cause->message);
    g_checksum_update(checksum, (const guchar *)text, (gssize)size);
    static _Atomic unsigned serial;
    file->copy = g_strdup_printf("%s/source-%u%s", request->folder, ++serial, strrchr(request->origin, '.'));
    return copy_write(file->copy, text, size, error);
}

static char *python_path(const struct plugin_settings *settings)
{
    g_autofree char *sdk = own_sdk_path("python");
    for (unsigned i = 0; i < settings->env->len; i++) {
        const struct setting *variable = &g_array_index(settings->env, struct setting, i);
        if (g_str_equal(variable->name, "PYTHONPATH") && *variable->value)
            return g_strjoin(":", sdk, variable->value, NULL);
    }
    return g_steal_pointer(&sdk);
}

static void use_own_sdk(const struct copy_request *request, struct plugin_file *file)
{
    g_autofree char *path = g_canonicalize_filename(request->origin, NULL);
    if (g_str_has_suffix(path, ".py")) {
        g_autofree char *search_path = python_path(request->settings);
        file->command = g_strdupv((char *[]){"python3", "-m", "taskd", path, NULL});
        file->variables = g_environ_setenv(file->variables, "PYTHONPATH", search_path, true);
    } else {
        g_autofree char *serve = own_sdk_path("node/serve.mjs");
        file->command = g_strdupv((char *[]){"node", serve, path, NULL});
    }
}

bool program_copy(const struct copy_request *request, struct plugin_file *file, GError **error)
{
    const struct plugin_settings *settings = request->settings;
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);
    file->has_entry_point = true;
    file->folder = g_strdup(request->folder);
    file->variables = g_strdupv((char *[]){"TASKD_PROTOCOL=1", NULL});
    if (settings->isolation == ISOLATION_NONE)
        return error_set(error, ERROR_INVALID, "a program cannot run inside taskd; remove `isolation: none`");
    if (settings->command)
        file->command = g_strdupv(settings->command);
    else if (copy_source(request, file, checksum, error))
        use_own_sdk(request, file);
    else
        return false;
    for (char **word = settings->command; word && *word; word++)
        g_checksum_update(checksum, (const guchar *)*word, (gssize)strlen(*word) + 1);
    note_watched(request, file, checksum);
    file->hash = g_strdup(g_checksum_get_string(checksum));
    return true;
}
