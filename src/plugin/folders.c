#include "plugin/folders.h"

#include <dirent.h>
#include <errno.h>
#include <unistd.h>

static void found_file_free(void *file)
{
    g_free(((struct found_file *)file)->path);
    g_free(file);
}

static void add_file(struct survey *survey, const char *folder, const char *file_name, bool shipped)
{
    g_autofree char *stem = g_utf8_make_valid(file_name, strlen(file_name) - strlen(".so"));
    const char *name = g_intern_string(stem);
    if (g_hash_table_contains(survey->files, name))
        return;
    g_autofree char *path = g_build_filename(folder, file_name, NULL);
    bool is_link = g_file_test(path, G_FILE_TEST_IS_SYMLINK);
    if (is_link)
        g_ptr_array_add(survey->paths, g_strdup(path));
    struct file_identity identity = file_identity_of(path);
    bool absent = !identity.inode && errno == ENOENT;
    if (absent && (shipped || !is_link))
        return;

    struct found_file *file = g_new0(struct found_file, 1);
    file->path = g_steal_pointer(&path);
    file->dangling = absent;
    file->identity = identity;
    g_hash_table_insert(survey->files, (void *)name, file);
}

static void add_folder(struct survey *survey, const char *folder, bool shipped)
{
    g_ptr_array_add(survey->paths, g_strdup(folder));
    DIR *listing = opendir(folder);
    if (!listing) {
        if (errno != ENOENT && errno != ENOTDIR && !survey->trouble)
            survey->trouble =
                g_strdup_printf("cannot read the plugin folder %s: %s", folder, g_strerror(errno));
        return;
    }
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (entry->d_name[0] != '.' && g_str_has_suffix(entry->d_name, ".so"))
            add_file(survey, folder, entry->d_name, shipped);
    closedir(listing);
}

struct survey survey_take(char *const *folders, const char *shipped)
{
    struct survey survey = {
        .files = g_hash_table_new_full(NULL, NULL, NULL, found_file_free),
        .paths = g_ptr_array_new_with_free_func(g_free),
    };
    for (char *const *folder = folders; folder && *folder; folder++)
        add_folder(&survey, *folder, false);
    add_folder(&survey, shipped, true);
    return survey;
}

void survey_clear(struct survey *survey)
{
    g_hash_table_unref(survey->files);
    g_ptr_array_unref(survey->paths);
    g_free(survey->trouble);
}

static int64_t nanoseconds(struct timespec time)
{
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + time.tv_nsec);
}

struct file_identity file_identity_of(const char *path)
{
    struct stat status = {0};
    stat(path, &status);
    return (struct file_identity){status.st_dev, status.st_ino, status.st_size, status.st_mtim,
                                  status.st_ctim};
}

bool file_identity_equal(const struct file_identity *a, const struct file_identity *b)
{
    return a->device == b->device && a->inode == b->inode && a->size == b->size &&
           nanoseconds(a->modified) == nanoseconds(b->modified) &&
           nanoseconds(a->changed) == nanoseconds(b->changed);
}

bool file_is_fresh(const struct file_identity *identity)
{
    enum { CLOCK_TICK_MOST_US = 11000 };
    return ABS(g_get_real_time() - nanoseconds(identity->changed) / 1000) < CLOCK_TICK_MOST_US;
}

void folder_empty(const char *folder)
{
    g_autoptr(GDir) listing = g_dir_open(folder, 0, NULL);
    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        g_autofree char *path = g_build_filename(folder, name, NULL);
        if (unlink(path) < 0 && errno == EISDIR) {
            folder_empty(path);
            rmdir(path);
        }
    }
}
