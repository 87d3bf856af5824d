#include "plugin/file.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "host/runtime/elf_image.h"

#define FILE_MOST_BYTES (INT64_C(1) << 30)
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

static void read_dependencies(struct elf_image image, const char *origin, struct plugin_file *file)
{
    struct elf_table table = elf_find_table(image, SHT_DYNAMIC, sizeof(ElfW(Dyn)));
    const ElfW(Dyn) *entries = table.items;
    for (size_t i = 0; i < table.count; i++) {
        const char *text = elf_name(&table, entries[i].d_un.d_val);
        if (entries[i].d_tag == DT_NEEDED && !g_str_has_prefix(text, "libc.so") &&
            !g_str_has_prefix(text, "libm.so") && !g_str_has_prefix(text, "ld-"))
            file->can_unload = false;
        if ((entries[i].d_tag == DT_RUNPATH || entries[i].d_tag == DT_RPATH) && strstr(text, "ORIGIN") &&
            !file->library_path) {
            g_autofree char *real = realpath(origin, NULL);
            g_autofree char *folder = g_path_get_dirname(real ?: origin);
            GString *path = g_string_new(text);
            g_string_replace(path, "${ORIGIN}", "$ORIGIN", 0);
            g_string_replace(path, "$ORIGIN", folder, 0);
            file->library_path = g_string_free(path, false);
        }
    }
}

/* The libraries that it needs and that lie on its run path, in the order in which it names them. */
static char **find_own_libraries(struct elf_image image, const char *library_path)
{
    g_autoptr(GStrvBuilder) found = g_strv_builder_new();
    g_auto(GStrv) folders = g_strsplit(library_path ?: "", ":", -1);
    struct elf_table table = elf_find_table(image, SHT_DYNAMIC, sizeof(ElfW(Dyn)));
    const ElfW(Dyn) *entries = table.items;
    for (size_t i = 0; i < table.count; i++)
        for (char **folder = folders; *folder && entries[i].d_tag == DT_NEEDED; folder++) {
            g_autofree char *path = g_build_filename(*folder, elf_name(&table, entries[i].d_un.d_val), NULL);
            if (g_file_test(path, G_FILE_TEST_IS_REGULAR)) {
                g_strv_builder_add(found, path);
                break;
            }
        }
    return g_strv_builder_end(found);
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

static bool read_file(const char *path, struct elf_image *image, GError **error)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return error_set(error, ERROR_INVALID, "it cannot be read: %s", g_strerror(errno));
    if (!S_ISREG(status.st_mode))
        return error_set(error, ERROR_INVALID, "it is not a regular file");
    if (status.st_size > FILE_MOST_BYTES)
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
    return read;
}

bool plugin_file_copy(const char *path, const char *origin, const char *folder, struct plugin_file *file,
                      GError **error)
{
    struct elf_image image = {0};
    bool sound = read_file(path, &image, error) && check_elf(image, error);
    g_autofree char *bytes = image.bytes;
    if (!sound || !file)
        return sound;

    file->hash = g_compute_checksum_for_data(G_CHECKSUM_SHA256, (const guchar *)bytes, image.size);
    file->can_unload = adapt_symbols(image);
    read_dependencies(image, origin, file);
    file->own_libraries = find_own_libraries(image, file->library_path);

    /* Numbered, because the loader would take a second load of the same name for the first. */
    static _Atomic unsigned serial;
    file->copy = g_strdup_printf("%s/%.16s-%u.so", folder, file->hash, ++serial);
    g_autoptr(GError) cause = NULL;
    g_mkdir_with_parents(folder, 0700);
    if (!g_file_set_contents_full(file->copy, bytes, image.size, G_FILE_SET_CONTENTS_NONE, 0500, &cause))
        return error_set(error, ERROR_SYSTEM, "it cannot be copied to the state folder: %s", cause->message);
    return true;
}

void plugin_file_clear(struct plugin_file *file)
{
    if (file->copy)
        unlink(file->copy);
    g_free(file->copy);
    g_free(file->hash);
    g_free(file->library_path);
    g_strfreev(file->own_libraries);
    *file = (struct plugin_file){0};
}
