#include "runner/folders.h"

#include <dirent.h>
#include <errno.h>

#include "runner/program/program.h"
#include "runner/so/so.h"

const char *const plugin_suffixes[] = {".so", "_tasks.py", "_tasks.mjs", NULL};
static const struct runner *const runners[] = {&so_runner, &program_runner, &program_runner};

static const struct runner *runner_of(const char *file_name)
{
    for (size_t i = 0; plugin_suffixes[i] && file_name[0] != '.'; i++)
        if (g_str_has_suffix(file_name, plugin_suffixes[i]))
            return runners[i]->is_program && g_str_has_prefix(file_name, "test_") ? NULL : runners[i];
    return NULL;
}

static void found_file_free(void *file)
{
    g_free(((struct found_file *)file)->path);
    g_free(file);
}

/* The file's name without its extension, unless a file with an earlier suffix beside it has that name. */
static const char *plugin_name_of(const char *folder, const char *file_name)
{
    int stem_size = (int)(strrchr(file_name, '.') - file_name);
    bool is_taken = false;
    for (size_t i = 0; plugin_suffixes[i] && !g_str_has_suffix(file_name, plugin_suffixes[i]); i++) {
        g_autofree char *other =
            g_strdup_printf("%s/%.*s%s", folder, stem_size, file_name, strrchr(plugin_suffixes[i], '.'));
        is_taken |= g_file_test(other, G_FILE_TEST_EXISTS);
    }
    g_autofree char *name = g_utf8_make_valid(file_name, is_taken ? -1 : stem_size);
    return g_intern_string(name);
}

static void add_file(struct folder_scan *scan, const char *folder, const char *file_name, bool shipped)
{
    const struct runner *runner = runner_of(file_name);
    if (!runner)
        return;
    const char *name = plugin_name_of(folder, file_name);
    if (g_hash_table_contains(scan->files, name))
        return;
    g_autofree char *path = g_build_filename(folder, file_name, NULL);
    bool is_link = g_file_test(path, G_FILE_TEST_IS_SYMLINK);
    if (is_link)
        g_ptr_array_add(scan->paths, g_strdup(path));
    struct file_identity identity = file_identity_of(path);
    bool absent = !identity.inode && errno == ENOENT;
    if (absent && (shipped || !is_link))
        return;

    struct found_file *file = g_new0(struct found_file, 1);
    file->path = g_steal_pointer(&path);
    file->runner = runner;
    file->dangling = absent;
    file->identity = identity;
    g_hash_table_insert(scan->files, (void *)name, file);
}

static void add_folder(struct folder_scan *scan, const char *folder, bool shipped)
{
    g_ptr_array_add(scan->paths, g_strdup(folder));
    DIR *listing = opendir(folder);
    if (!listing) {
        if (errno != ENOENT && errno != ENOTDIR && !scan->trouble)
            scan->trouble =
                g_strdup_printf("cannot read the plugin folder %s: %s", folder, g_strerror(errno));
        return;
    }
    for (const struct dirent *entry; (entry = readdir(listing));)
        add_file(scan, folder, entry->d_name, shipped);
    closedir(listing);
}

static void add_command(struct folder_scan *scan, const struct plugin_settings *plugin)
{
    program_list_watched(plugin, scan->paths);
    if (!plugin->command)
        return;
    struct found_file file = {.runner = &program_runner, .path = g_strdup(plugin->command[0])};
    g_hash_table_insert(scan->files, (void *)plugin->name, g_memdup2(&file, sizeof file));
}

struct folder_scan folders_scan(const struct settings *settings)
{
    g_autofree char *shipped = shipped_path("plugins");
    struct folder_scan scan = {
        .files = g_hash_table_new_full(NULL, NULL, NULL, found_file_free),
        .paths = g_ptr_array_new_with_free_func(g_free),
    };
    for (unsigned i = 0; i < settings->plugins->len; i++)
        add_command(&scan, settings->plugins->pdata[i]);
    for (char *const *folder = settings->plugin_dirs; folder && *folder; folder++)
        add_folder(&scan, *folder, false);
    add_folder(&scan, shipped, true);
    return scan;
}

void folder_scan_clear(struct folder_scan *scan)
{
    g_hash_table_unref(scan->files);
    g_ptr_array_unref(scan->paths);
    g_free(scan->trouble);
}
