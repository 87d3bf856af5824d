#include "runner/core/files.h"

#include <errno.h>
#include <unistd.h>

#include "base/error.h"

static int64_t nanoseconds(struct timespec time)
{
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + time.tv_nsec);
}

struct file_identity file_identity_of(const char *path)
{
    struct stat status = {0};
    stat(path, &status);
    return (struct file_identity){status.st_dev, status.st_ino, status.st_size, nanoseconds(status.st_mtim),
                                  nanoseconds(status.st_ctim)};
}

bool file_identity_equal(const struct file_identity *a, const struct file_identity *b)
{
    return a->device == b->device && a->inode == b->inode && a->size == b->size &&
           a->modified_ns == b->modified_ns && a->changed_ns == b->changed_ns;
}

bool file_is_fresh(const struct file_identity *identity)
{
    enum { CLOCK_TICK_MAX_US = 11000 };
    return ABS(g_get_real_time() - identity->changed_ns / 1000) < CLOCK_TICK_MAX_US;
}

void folder_empty(const char *folder)
{
    g_autoptr(GDir) listing = g_dir_open(folder, 0, NULL);
    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        g_autofree char *path = g_build_filename(folder, name, NULL);
        if (unlink(path) < 0 && errno == EISDIR)
            folder_remove(path);
    }
}

void folder_remove(const char *folder)
{
    folder_empty(folder);
    rmdir(folder);
}

struct file_identity copy_request_note_source(const struct copy_request *request, const char *path)
{
    struct file_identity identity = file_identity_of(path);
    if (file_is_fresh(&identity))
        identity.size = -1; /* so that it is read again */
    g_hash_table_replace(request->library_sources, g_strdup(path), g_memdup2(&identity, sizeof identity));
    return identity;
}

bool copy_write(const char *path, const char *bytes, size_t size, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(path);
    g_autoptr(GError) cause = NULL;
    g_mkdir_with_parents(folder, 0700);
    return g_file_set_contents_full(path, bytes, (gssize)size, G_FILE_SET_CONTENTS_NONE, 0500, &cause) ||
           error_set(error, ERROR_SYSTEM, "it cannot be copied to the state folder: %s", cause->message);
}

char *library_folder(const char *plugin_copy)
{
    return g_strconcat(plugin_copy, ".libraries", NULL);
}

bool plugin_file_exists(const struct plugin_file *file)
{
    for (char **library = file->own_libraries; library && *library; library++)
        if (!g_file_test(*library, G_FILE_TEST_EXISTS))
            return false;
    return !file->copy || g_file_test(file->copy, G_FILE_TEST_EXISTS);
}

void plugin_file_clear(struct plugin_file *file)
{
    if (file->copy) {
        g_autofree char *libraries = library_folder(file->copy);
        folder_remove(libraries);
        unlink(file->copy);
    }
    g_free(file->copy);
    g_free(file->hash);
    g_free(file->library_path);
    g_free(file->folder);
    g_strfreev(file->own_libraries);
    g_strfreev(file->command);
    g_strfreev(file->variables);
    *file = (struct plugin_file){0};
}
