/*
 * The documents form a tree: the roots stand for the locations that were named, and a document's children are
 * what it imports. A child beats its parent and its elder siblings. The tree grows in two passes, because the
 * profiles are themselves chosen in files: the first reads plain files, the second adds their profile
 * variants and follows the imports of conditional documents. No file is read twice.
 */
#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "config/source.h"

static const struct format {
    const char *extension;
    void (*read)(struct reading *reading, const char *path, const char *text, GPtrArray *documents);
} formats[] = {{".yaml", read_yaml}, {".yml", read_yaml}, {".properties", read_properties}};

struct document {
    struct config_source *source; /* NULL in a root */
    char *folder;                 /* where its relative imports start */
    bool active;
    GPtrArray *locations; /* of char *: what it imports */
    const struct config_property *named_by;
    GPtrArray *children;
};

struct search {
    struct reading *reading;
    struct document *top;
    unsigned stronger;   /* how many sources rank above all files */
    GPtrArray *names;    /* what a folder's files are called */
    GPtrArray *profiles; /* NULL in the first pass */
    GHashTable *seen;    /* real paths */
    unsigned found;      /* counts each look that finds a file, read before or not */
};

static void document_free(void *data)
{
    struct document *document = data;
    g_clear_pointer(&document->locations, g_ptr_array_unref);
    g_ptr_array_unref(document->children);
    g_free(document->folder);
    g_free(document);
}

static struct document *add_document(struct document *parent, struct config_source *source)
{
    struct document *document = g_new0(struct document, 1);
    document->source = source;
    document->active = !source;
    document->children = g_ptr_array_new_with_free_func(document_free);
    if (parent)
        g_ptr_array_add(parent->children, document);
    return document;
}

static void list_sources(const struct document *document, GPtrArray *sources)
{
    for (unsigned i = document->children->len; i-- > 0;)
        list_sources(document->children->pdata[i], sources);
    if (document->source && document->active)
        g_ptr_array_add(sources, document->source);
}

static void update_sources(struct search *search)
{
    g_ptr_array_set_size(search->reading->config->sources, (int)search->stronger);
    list_sources(search->top, search->reading->config->sources);
}

static void add_path(GPtrArray *paths, const char *path)
{
    texts_add_once(paths, g_canonicalize_filename(path, NULL));
}

static void watch_folder_of(struct search *search, const char *path)
{
    g_autofree char *folder = g_path_get_dirname(path);
    add_path(search->reading->config->folders, folder);
}

/* A file that may not be looked at counts as present, so that it is reported and not passed over. */
static bool is_present(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 || (errno != ENOENT && errno != ENOTDIR);
}

/* NULL if the file is absent, was read before, or is reported as bad. */
static char *read_once(struct search *search, const char *path)
{
    if (!reading_count(search->reading, path, 0) || !is_present(path))
        return NULL;
    search->found++;
    char resolved[PATH_MAX];
    const char *real = realpath(path, resolved) ? resolved : path;
    if (!g_hash_table_add(search->seen, g_strdup(real)))
        return NULL;
    watch_folder_of(search, real);

    g_autoptr(GError) error = NULL;
    g_autofree char *text = read_text_file(path, &error);
    if (!text || text[strspn(text, " \t\r\n")])
        add_path(search->reading->config->files, path);
    if (!text)
        report_error(search->reading, NULL, NULL, "%s", error->message);
    return text && reading_count(search->reading, path, strlen(text)) ? g_steal_pointer(&text) : NULL;
}

static void read_file(struct search *search, struct document *parent, const char *path,
                      const struct format *format)
{
    g_autofree char *text = read_once(search, path);
    g_autoptr(GPtrArray) sources = g_ptr_array_new();
    if (text)
        format->read(search->reading, path, text, sources);
    for (unsigned i = 0; i < sources->len; i++) {
        struct config_source *source = sources->pdata[i];
        g_autofree char *shown = source->name;
        source->name = sources->len == 1
                           ? g_strdup_printf("Config resource 'file [%s]'", shown)
                           : g_strdup_printf("Config resource 'file [%s]' (document #%u)", shown, i);
        profiles_check_document(search->reading, source, search->profiles);
        struct document *document = add_document(parent, source);
        document->folder = g_path_get_dirname(path);
        document->active = profiles_activate(search->reading, source, NULL);
    }
}

/* `configtree:`: each file's name is a key and its content the value, as secrets are often mounted. */
static void read_tree(struct search *search, struct config_source *source, const char *folder,
                      const char *prefix, int depth)
{
    g_autoptr(GDir) listing = depth < NESTING_MAX ? g_dir_open(folder, 0, NULL) : NULL;
    if (!listing)
        report_error(search->reading, folder, NULL,
                     "the folder cannot be read; check its permissions and links");
    for (const char *name; listing && !search->reading->exhausted && (name = g_dir_read_name(listing));) {
        if (*name == '.' || !g_utf8_validate(name, -1, NULL))
            continue;
        g_autofree char *path = g_build_filename(folder, name, NULL);
        bool is_folder = g_file_test(path, G_FILE_TEST_IS_DIR);
        g_autofree char *key = g_strconcat(prefix, name, is_folder ? "." : "", NULL);
        g_autofree char *text = is_folder ? NULL : read_once(search, path);
        if (text)
            source_add(search->reading, source, key, g_strchomp(text), path);
        else if (is_folder && reading_count(search->reading, path, CONFIG_KEY_MAX))
            read_tree(search, source, path, key, depth + 1);
    }
}

struct location {
    const char *path;
    const struct format *format; /* of a file, if known */
    size_t stem;                 /* where a profile's name goes in a file's path */
    bool tree;
};

/* As Spring does at its roots, this also looks in config/ and in each folder of that. */
static void read_folder(struct search *search, struct document *parent, const char *folder,
                        const char *suffix)
{
    g_autofree char *config = g_build_filename(folder, "config", NULL);
    g_autoptr(GPtrArray) folders = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GDir) listing = parent->source ? NULL : g_dir_open(config, 0, NULL);
    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        g_autofree char *path = g_build_filename(config, name, NULL);
        if (*name != '.' && g_file_test(path, G_FILE_TEST_IS_DIR))
            g_ptr_array_add(folders, g_steal_pointer(&path));
    }
    g_ptr_array_add(folders, g_strdup(folder));
    if (!parent->source && g_file_test(config, G_FILE_TEST_IS_DIR))
        g_ptr_array_add(folders, g_strdup(config));
    g_ptr_array_sort(folders, compare_texts);

    for (unsigned k = 0; k < folders->len; k++) {
        add_path(search->reading->config->folders, folders->pdata[k]);
        for (unsigned i = 0; i < search->names->len; i++)
            for (size_t f = 0; f < G_N_ELEMENTS(formats); f++) {
                g_autofree char *name =
                    g_strconcat(search->names->pdata[i], suffix, formats[f].extension, NULL);
                g_autofree char *path = g_build_filename(folders->pdata[k], name, NULL);
                read_file(search, parent, path, &formats[f]);
            }
    }
}

static void read_location(struct search *search, struct document *parent, const struct location *location,
                          const char *profile)
{
    g_autofree char *suffix = profile ? g_strconcat("-", profile, NULL) : g_strdup("");
    if (location->tree) {
        if (profile || !g_hash_table_add(search->seen, g_strconcat("configtree:", location->path, NULL)))
            return;
        g_autofree char *name = g_strdup_printf("Config tree '%s'", location->path);
        struct document *document = add_document(parent, source_new(search->reading, SOURCE_FILE, name));
        document->active = true;
        read_tree(search, document->source, location->path, "", 0);
    } else if (location->format) {
        g_autofree char *path = g_strdup_printf("%.*s%s%s", (int)location->stem, location->path, suffix,
                                                location->path + location->stem);
        read_file(search, parent, path, location->format);
    } else if (access(location->path, X_OK) < 0) {
        search->found++;
        report_error(search->reading, location->path, NULL,
                     "cannot be read: %s; use sudo, or name other files with --config", g_strerror(errno));
    } else {
        read_folder(search, parent, location->path, suffix);
    }
}

/* Takes a hint such as "[.yml]" off the path. */
static void find_format(char *path, struct location *location)
{
    size_t length = strlen(path);
    for (size_t f = 0; f < G_N_ELEMENTS(formats); f++) {
        g_autofree char *hint = g_strdup_printf("[%s]", formats[f].extension);
        size_t extension = strlen(formats[f].extension);
        if (g_str_has_suffix(path, hint)) {
            location->stem = length - strlen(hint);
            path[location->stem] = '\0';
        } else if (length >= extension &&
                   g_ascii_strcasecmp(path + length - extension, formats[f].extension) == 0) {
            location->stem = length - extension;
        } else {
            continue;
        }
        location->format = &formats[f];
        return;
    }
}

static const char no_file[] =
    "holds no file such as pools.yml or application.yml, so nothing in it is read; add one, "
    "or name the file itself";

/* Returns what is wrong with the path, or NULL. With `variants`, also reads the profiles' files. */
static const char *import_path(struct search *search, struct document *parent, char *path, bool tree,
                               bool variants)
{
    static const char absent[] = "does not exist; correct the path, or put optional: before it";
    struct location location = {.path = path, .tree = tree};
    if (g_file_test(path, G_FILE_TEST_IS_DIR)) {
        add_path(search->reading->config->folders, path);
    } else {
        find_format(path, &location);
        watch_folder_of(search, path);
        if (!location.format || tree)
            return is_present(path)
                       ? "has no known format; end the name with .yml or .properties, or add [.yml]"
                       : absent;
    }
    unsigned found_before = search->found;
    read_location(search, parent, &location, NULL);
    for (unsigned i = 0; variants && i < search->profiles->len; i++)
        read_location(search, parent, &location, search->profiles->pdata[i]);
    if (!is_present(path))
        return absent;
    return variants && !tree && search->found == found_before ? no_file : NULL;
}

static bool holds_config_file(const char *folder)
{
    g_autoptr(GDir) listing = g_dir_open(folder, 0, NULL);
    for (const char *name; listing && (name = g_dir_read_name(listing));)
        for (size_t f = 0; f < G_N_ELEMENTS(formats); f++)
            if (g_str_has_suffix(name, formats[f].extension))
                return true;
    return false;
}

static bool skip_prefix(const char **text, const char *prefix)
{
    bool present = g_str_has_prefix(*text, prefix);
    if (present)
        *text += strlen(prefix);
    return present;
}

static void import(struct search *search, struct document *parent, const char *written, bool variants)
{
    const char *rest = written;
    bool optional = skip_prefix(&rest, "optional:");
    bool tree = skip_prefix(&rest, "configtree:");
    bool as_given = tree || skip_prefix(&rest, "file:") || !parent->folder || g_path_is_absolute(rest);
    g_autofree char *path = as_given ? g_strdup(rest) : g_build_filename(parent->folder, rest, NULL);

    const char *problem = NULL;
    if (rest[strspn(rest, "abcdefghijklmnopqrstuvwxyz-")] == ':' && !is_present(path)) {
        problem =
            "is not a kind of location that taskd reads; name a file or a folder, or put optional: before it";
        g_free(path);
        path = g_strndup(rest, strcspn(rest, ":") + 1); /* the rest of a URL may hold a password */
    } else if (strstr(path, "/*/")) {
        glob_t found = {0};
        if (glob(path, 0, NULL, &found) != 0)
            problem = "matches nothing; correct the path, or put optional: before it";
        for (size_t i = 0; i < found.gl_pathc && !problem; i++) {
            problem = import_path(search, parent, found.gl_pathv[i], tree, variants);
            if (problem == no_file)
                problem = NULL;
        }
        globfree(&found);
    } else {
        problem = import_path(search, parent, path, tree, variants);
    }
    if (problem == no_file && (parent->source || optional)) {
        if (holds_config_file(path))
            report_warning(search->reading, NULL, NULL, "%s %s", path, problem);
    } else if (problem && !optional) {
        report_error(search->reading, parent->named_by->origin, parent->source ? parent->named_by->key : NULL,
                     "%s %s", path, problem);
    }
}

static void follow_imports(struct search *search, struct document *document, int depth)
{
    struct reading *reading = search->reading;
    if (document->source && search->profiles)
        document->active = profiles_activate(reading, document->source, search->profiles);
    if (!document->active || reading->exhausted)
        return;
    if (document->source && !document->locations) {
        update_sources(search);
        document->locations =
            resolve_list(reading, document->source, "spring.config.import", &document->named_by);
    }
    const GPtrArray *locations = document->locations;
    if (locations && depth > NESTING_MAX) {
        refuse_property(reading, document->named_by, "imports are nested too deeply; keep to %d levels",
                        NESTING_MAX);
        return;
    }
    for (unsigned i = 0; locations && i < locations->len; i++)
        import(search, document, locations->pdata[i], false);
    for (unsigned i = 0; locations && search->profiles && i < locations->len; i++)
        import(search, document, locations->pdata[i], true);
    for (unsigned i = 0; i < document->children->len; i++)
        follow_imports(search, document->children->pdata[i], depth + 1);
}

static void add_root(struct search *search, const char *location, const struct config_property *named_by)
{
    struct document *root = add_document(search->top, NULL);
    root->locations = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(root->locations, g_strdup(location));
    root->named_by = named_by;
}

static bool add_roots(struct search *search, const char *key)
{
    const struct config_property *named_by;
    g_autoptr(GPtrArray) locations = resolve_strongest_list(search->reading, key, &named_by);
    for (unsigned i = 0; locations && i < locations->len; i++)
        add_root(search, locations->pdata[i], named_by);
    return locations && locations->len;
}

void read_files(struct reading *reading)
{
    const struct config_property *named_by;
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GPtrArray) names = resolve_strongest_list(reading, "spring.config.name", &named_by);
    if (!names) {
        names = g_ptr_array_new_with_free_func(g_free);
        split_list("application,pools", names);
    }
    struct search search = {reading, add_document(NULL, NULL), reading->config->sources->len, names,
                            .seen = seen};
    if (!add_roots(&search, "spring.config.location"))
        add_root(&search, g_file_test("conf", G_FILE_TEST_IS_DIR) ? "optional:conf/" : "optional:/etc/taskd/",
                 NULL);
    add_roots(&search, "spring.config.additional-location");
    add_roots(&search, "spring.config.import");

    follow_imports(&search, search.top, 0);
    update_sources(&search);
    search.profiles = profiles_choose(reading);
    follow_imports(&search, search.top, 0);
    update_sources(&search);
    g_ptr_array_unref(search.profiles);
    document_free(search.top);
}
