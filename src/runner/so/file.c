/*
 * A plugin's file and its own libraries: checked without running any of them, and copied to where nobody will
 * overwrite them. Its own libraries are those that it needs, directly or not, and that lie in its folder,
 * below that, or on a run path with $ORIGIN.
 */
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "host/runtime/elf_image.h"
#include "runner/so/so.h"

#define FILE_MAX_BYTES (INT64_C(1) << 30)
#define GLANCE_BYTES 4096
#define BUILD_HINT "build it with cc -shared -fPIC"

/* This program's own header, which the linker provides. */
extern const ElfW(Ehdr) __ehdr_start;

static const char *machine_name(unsigned machine)
{
    static const char *const names[] = {
        [EM_386] = "x86",   [EM_X86_64] = "x86-64", [EM_ARM] = "ARM",   [EM_AARCH64] = "AArch64",
        [EM_MIPS] = "MIPS", [EM_PPC64] = "PowerPC", [EM_S390] = "s390", [EM_RISCV] = "RISC-V",
    };
    return machine < G_N_ELEMENTS(names) && names[machine] ? names[machine] : "an unknown machine";
}

static bool is_whole(struct elf_image image, const ElfW(Ehdr) * header)
{
    const ElfW(Phdr) *segments = elf_range(image, header->e_phoff, header->e_phnum, sizeof *segments);
    for (size_t i = 0; segments && i < header->e_phnum; i++)
        if (!elf_range(image, segments[i].p_offset, segments[i].p_filesz, 1))
            return false;
    return segments && elf_range(image, header->e_shoff, header->e_shnum * sizeof(ElfW(Shdr)), 1);
}

/* The loader would crash on a file that is cut short, and says "no such file" of one for another machine. */
static bool check_elf(struct elf_image image, GError **error)
{
    if (image.size == 0)
        return error_set(error, ERROR_INVALID,
                         "it is empty; if it is still being written, it will load when done");
    if (memcmp(image.bytes, ELFMAG, MIN(image.size, SELFMAG)) != 0)
        return error_set(error, ERROR_INVALID, "it is %s, not an ELF shared library; " BUILD_HINT,
                         g_utf8_validate(image.bytes, image.size, NULL) ? "text" : "some other kind of file");

    const ElfW(Ehdr) *header = elf_range(image, 0, 1, sizeof *header);
    const ElfW(Ehdr) *own = &__ehdr_start;
    if (header &&
        (header->e_machine != own->e_machine || header->e_ident[EI_CLASS] != own->e_ident[EI_CLASS] ||
         header->e_ident[EI_DATA] != own->e_ident[EI_DATA]))
        return error_set(error, ERROR_INVALID,
                         "it was built for another architecture (%s, %d-bit); rebuild it for %s",
                         machine_name(header->e_machine), header->e_ident[EI_CLASS] == ELFCLASS32 ? 32 : 64,
                         machine_name(own->e_machine));
    if (header && header->e_type != ET_DYN)
        return error_set(error, ERROR_INVALID, "it is %s, not a shared library; " BUILD_HINT,
                         header->e_type == ET_REL ? "an object file" : "a program");
    if (!header || !is_whole(image, header))
        return error_set(error, ERROR_INVALID,
                         "it is incomplete: the file is truncated after %zu bytes; copy it again",
                         image.size);
    return true;
}

/*
 * g++ marks the statics of inline functions and templates as unique in the process, so a second version in
 * the daemon would share them with the first. This does to the copy what -fno-gnu-unique would have done.
 * Returns false if the plugin imports a way of being called back after it has stopped.
 */
static bool adapt_symbols(struct elf_image image)
{
    static const char *const lasting[] = {
        "pthread_create", "pthread_key_create", "thrd_create", "tss_create", "timer_create", "sigaction",
        "signal",         "__sysv_signal",      "on_exit",     "putenv",     "dlopen",       NULL};
    struct elf_table table = elf_find_table(image, SHT_DYNSYM, sizeof(ElfW(Sym)));
    ElfW(Sym) *symbols = table.items;
    bool contained = table.count > 0;
    for (size_t i = 0; i < table.count; i++) {
        if (ELF64_ST_BIND(symbols[i].st_info) == STB_GNU_UNIQUE)
            symbols[i].st_info = ELF64_ST_INFO(STB_WEAK, ELF64_ST_TYPE(symbols[i].st_info));
        if (symbols[i].st_shndx == SHN_UNDEF &&
            g_strv_contains(lasting, elf_name(&table, symbols[i].st_name)))
            contained = false;
    }
    return contained;
}

/* Of a file that is no ELF it reads only the start, which is enough to say so. */
static bool read_image(FILE *stream, size_t size, struct elf_image *image, GError **error)
{
    image->bytes = g_try_malloc(size + 1);
    if (!image->bytes)
        return error_set(error, ERROR_SYSTEM, "there is no memory to read it");
    image->size = fread(image->bytes, 1, MIN(size, GLANCE_BYTES), stream);
    if (image->size == GLANCE_BYTES && memcmp(image->bytes, ELFMAG, SELFMAG) == 0)
        image->size += fread(image->bytes + GLANCE_BYTES, 1, size - GLANCE_BYTES, stream);
    return !ferror(stream) || error_set(error, ERROR_SYSTEM, "it cannot be read: %s", g_strerror(errno));
}

static bool read_elf(const char *path, struct elf_image *image, GError **error)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return error_set(error, ERROR_INVALID, "it cannot be read: %s", g_strerror(errno));
    if (!S_ISREG(status.st_mode))
        return error_set(error, ERROR_INVALID, "it is not a regular file");
    if (status.st_size > FILE_MAX_BYTES)
        return error_set(error, ERROR_INVALID, "it is over 1GB; strip it");
    FILE *stream = fopen(path, "rbe");
    if (!stream && errno == EACCES)
        return error_set(error, ERROR_INVALID, "it cannot be read: %s; let taskd's user read it",
                         g_strerror(errno));
    if (!stream)
        return error_set(error, ERROR_SYSTEM, "it cannot be read: %s", g_strerror(errno));
    bool read = read_image(stream, status.st_size, image, error);
    fclose(stream);

    struct stat after;
    if (read &&
        (stat(path, &after) < 0 || memcmp(&after.st_mtim, &status.st_mtim, sizeof after.st_mtim) != 0))
        return error_set(error, ERROR_SYSTEM, "it is incomplete: it changed while it was read");
    return read && check_elf(*image, error);
}

bool so_file_check(const char *path, GError **error)
{
    struct elf_image image = {0};
    bool sound = read_elf(path, &image, error);
    g_free(image.bytes);
    return sound;
}

static bool has_entry_point(struct elf_image image)
{
    struct elf_table table = elf_find_table(image, SHT_DYNSYM, sizeof(ElfW(Sym)));
    const ElfW(Sym) *symbols = table.items;
    for (size_t i = 0; i < table.count; i++)
        if (g_str_equal(elf_name(&table, symbols[i].st_name), "taskd_plugin_start"))
            return true;
    return false;
}

/* One plugin on its way to the state folder. */
struct copying {
    const struct copy_request *request;
    struct plugin_file *file;
    char *home; /* the real path of the plugin's folder */
    GChecksum *checksum;
    GPtrArray *run_path;    /* the folders that it and its own libraries name */
    GPtrArray *own_folders; /* those of them that are relative to $ORIGIN */
    GHashTable *copy_names; /* an own library's name to that of its copy */
    GPtrArray *copies;
};

static bool is_at_home(const struct copying *copying, const char *path)
{
    g_autofree char *parent = g_path_get_dirname(path);
    g_autofree char *folder = realpath(parent, NULL);
    return folder && copying->home && g_str_has_prefix(folder, copying->home) &&
           strchr("/", folder[strlen(copying->home)]); /* or the end */
}

static void extend_run_path(struct copying *copying, const char *run_path, const char *origin)
{
    g_autofree char *real = realpath(origin, NULL);
    g_autofree char *origin_folder = g_path_get_dirname(real ?: origin);
    g_auto(GStrv) items = g_strsplit(run_path, ":", -1);
    for (char **item = items; *item; item++) {
        g_autoptr(GString) folder = g_string_new(*item);
        g_string_replace(folder, "${ORIGIN}", "$ORIGIN", 0);
        if (g_string_replace(folder, "$ORIGIN", origin_folder, 0))
            g_ptr_array_add(copying->own_folders, g_strdup(folder->str));
        if (folder->len &&
            !g_ptr_array_find_with_equal_func(copying->run_path, folder->str, g_str_equal, NULL))
            g_ptr_array_add(copying->run_path, g_strdup(folder->str));
    }
}

static bool note_source(struct copying *copying, const char *path)
{
    return copy_request_note_source(copying->request, path).inode != 0;
}

/* The path of a library that the plugin needs, or NULL if it is not the plugin's own. */
static char *find_own_library(struct copying *copying, const char *name)
{
    const struct copy_request *request = copying->request;
    if (!g_str_equal(request->path, request->origin)) {
        g_autofree char *folder = library_folder(request->path);
        g_autofree char *copy = g_build_filename(folder, name, NULL);
        return g_file_test(copy, G_FILE_TEST_EXISTS) ? g_steal_pointer(&copy) : NULL;
    }
    /* A library without a soname is known by the path that the linker was given. */
    if (strchr(name, '/'))
        return is_at_home(copying, name) && note_source(copying, name) ? g_strdup(name) : NULL;
    for (unsigned i = 0; i < copying->run_path->len; i++) {
        const char *folder = copying->run_path->pdata[i];
        g_autofree char *path = g_build_filename(folder, name, NULL);
        bool own = g_ptr_array_find_with_equal_func(copying->own_folders, folder, g_str_equal, NULL) ||
                   is_at_home(copying, path);
        if (own ? note_source(copying, path) : g_file_test(path, G_FILE_TEST_EXISTS))
            return own ? g_steal_pointer(&path) : NULL;
    }
    g_autofree char *beside = copying->home ? g_build_filename(copying->home, name, NULL) : NULL;
    return beside && note_source(copying, beside) ? g_steal_pointer(&beside) : NULL;
}

/*
 * The daemon's loader would take an earlier version's library for this one, by its name. So the copy gets a
 * new name, of the same length because it is written over the old one: a number takes the place of "lib".
 */
static char *unique_name(const char *name)
{
    static const char digits[] = G_CSET_DIGITS G_CSET_A_2_Z G_CSET_a_2_z;
    static _Atomic unsigned serial;
    char *unique = g_strdup(name);
    unsigned number = serial++;
    for (size_t i = 0; i < strlen("lib") && unique[i]; i++, number /= sizeof digits - 1)
        unique[i] = digits[number % (sizeof digits - 1)];
    return unique;
}

static void rename_entry(const struct elf_table *table, const ElfW(Dyn) * entry, const char *name)
{
    memcpy((char *)elf_name(table, entry->d_un.d_val), name, strlen(name) + 1);
}

static bool rename_library(struct elf_image image, const char *name, const char *copy_name, GError **error)
{
    struct elf_table table = elf_find_table(image, SHT_DYNAMIC, sizeof(ElfW(Dyn)));
    const ElfW(Dyn) *entries = table.items;
    for (size_t i = 0; i < table.count; i++)
        if (entries[i].d_tag == DT_SONAME && g_str_equal(elf_name(&table, entries[i].d_un.d_val), name)) {
            rename_entry(&table, &entries[i], copy_name);
            return true;
        }
    return error_set(error, ERROR_INVALID,
                     "under isolation none it needs a soname; link it with -Wl,-soname,%s", name);
}

static bool copy_needed(struct copying *copying, struct elf_image image, const char *origin, GError **error);

static bool copy_library(struct copying *copying, const char *path, const char *name, GError **error)
{
    bool renames = copying->request->for_daemon;
    char *copy_name = renames ? unique_name(name) : g_strdup(name);
    g_hash_table_insert(copying->copy_names, g_strdup(name), copy_name);
    struct elf_image image = {0};
    bool copied = read_elf(path, &image, error);
    if (copied) {
        g_checksum_update(copying->checksum, (const guchar *)image.bytes, (gssize)image.size);
        adapt_symbols(image);
        copied = (!renames || rename_library(image, name, copy_name, error)) &&
                 copy_needed(copying, image, path, error);
    }
    if (copied) {
        g_autofree char *folder = library_folder(copying->file->copy);
        g_ptr_array_insert(copying->copies, 0, g_build_filename(folder, copy_name, NULL));
        copied = copy_write(copying->copies->pdata[0], image.bytes, image.size, error);
    }
    g_free(image.bytes);
    if (!copied)
        g_prefix_error(error, "its library %s: ", path);
    return copied;
}

static bool is_of_libc(const char *name)
{
    return g_str_has_prefix(name, "libc.so") || g_str_has_prefix(name, "libm.so") ||
           g_str_has_prefix(name, "ld-");
}

static bool copy_if_own(struct copying *copying, const struct elf_table *table, ElfW(Dyn) * entry,
                        GError **error)
{
    const char *needed = elf_name(table, entry->d_un.d_val);
    const char *name = strrchr(needed, '/') ? strrchr(needed, '/') + 1 : needed;
    if (!*name || is_of_libc(name))
        return true;
    copying->file->can_unload = false;
    if (!g_hash_table_contains(copying->copy_names, name)) {
        g_autofree char *path = find_own_library(copying, needed);
        if (!path)
            return true;
        if (!copy_library(copying, path, name, error))
            return false;
    }
    entry->d_un.d_val += name - needed;
    rename_entry(table, entry, g_hash_table_lookup(copying->copy_names, name));
    return true;
}

/* Copies the own libraries that the image needs, and makes it ask for the copies. */
static bool copy_needed(struct copying *copying, struct elf_image image, const char *origin, GError **error)
{
    struct elf_table table = elf_find_table(image, SHT_DYNAMIC, sizeof(ElfW(Dyn)));
    ElfW(Dyn) *entries = table.items;
    for (size_t i = 0; i < table.count; i++)
        if (entries[i].d_tag == DT_RUNPATH || entries[i].d_tag == DT_RPATH)
            extend_run_path(copying, elf_name(&table, entries[i].d_un.d_val), origin);
    for (size_t i = 0; i < table.count; i++)
        if (entries[i].d_tag == DT_NEEDED && !copy_if_own(copying, &table, &entries[i], error))
            return false;
    /* The old kind of run path is searched before a host's LD_LIBRARY_PATH, and would lead to the originals.
     */
    for (size_t i = 0; i < table.count; i++)
        if (entries[i].d_tag == DT_RPATH && g_hash_table_size(copying->copy_names) &&
            !copying->request->for_daemon)
            entries[i].d_tag = DT_RUNPATH;
    return true;
}

static char *join_library_path(struct copying *copying)
{
    if (copying->copies->len)
        g_ptr_array_insert(copying->run_path, 0, library_folder(copying->file->copy));
    else if (!copying->own_folders->len)
        return NULL;
    g_ptr_array_add(copying->run_path, NULL);
    return g_strjoinv(":", (char **)copying->run_path->pdata);
}

bool so_file_copy(const struct copy_request *request, struct plugin_file *file, GError **error)
{
    struct elf_image image = {0};
    bool sound = read_elf(request->path, &image, error);
    g_autofree char *bytes = image.bytes;
    if (!sound)
        return false;

    g_autofree char *folder = g_path_get_dirname(request->origin);
    g_autofree char *home = realpath(folder, NULL);
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);
    g_autoptr(GPtrArray) run_path = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GPtrArray) own_folders = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GHashTable) copy_names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    struct copying copying = {request,  file,        home,       checksum,
                              run_path, own_folders, copy_names, g_ptr_array_new()};

    /* Numbered, because the loader would take a second load of the same name for the first. */
    static _Atomic unsigned serial;
    file->copy = g_strdup_printf("%s/plugin-%u.so", request->folder, ++serial);
    g_checksum_update(checksum, (const guchar *)bytes, (gssize)image.size);
    file->has_entry_point = has_entry_point(image);
    file->can_unload = adapt_symbols(image);
    bool copied = copy_needed(&copying, image, request->origin, error) &&
                  copy_write(file->copy, image.bytes, image.size, error);
    file->hash = g_strdup(g_checksum_get_string(checksum));
    file->library_path = join_library_path(&copying);
    g_ptr_array_add(copying.copies, NULL);
    file->own_libraries = (char **)g_ptr_array_free(copying.copies, false);
    return copied;
}
