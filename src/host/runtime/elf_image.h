/* Bounded reading of an ELF file of this machine's class that is held in memory. */
#pragma once

#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

struct elf_image {
    char *bytes;
    size_t size;
};

/* NULL unless `count` items lie within the file. Tables are aligned in any file that a linker wrote. */
static inline void *elf_range(struct elf_image image, size_t offset, size_t count, size_t item_size)
{
    bool aligned = item_size == 1 || offset % sizeof(void *) == 0;
    bool inside = offset <= image.size && count <= (image.size - offset) / item_size;
    return aligned && inside ? image.bytes + offset : NULL;
}

struct elf_table {
    void *items;
    size_t count;
    const char *names;
    size_t names_size;
};

/* The first section of this type, with its string table; empty if there is none. */
static inline struct elf_table elf_find_table(struct elf_image image, unsigned type, size_t item_size)
{
    const ElfW(Ehdr) *header = elf_range(image, 0, 1, sizeof *header);
    const ElfW(Shdr) *sections =
        header ? elf_range(image, header->e_shoff, header->e_shnum, sizeof *sections) : NULL;
    for (size_t i = 0; sections && i < header->e_shnum; i++) {
        if (sections[i].sh_type != type || sections[i].sh_link >= header->e_shnum)
            continue;
        const ElfW(Shdr) *names = &sections[sections[i].sh_link];
        struct elf_table table = {.count = sections[i].sh_size / item_size, .names_size = names->sh_size};
        table.items = elf_range(image, sections[i].sh_offset, table.count, item_size);
        table.names = elf_range(image, names->sh_offset, names->sh_size, 1);
        if (table.items && table.names && table.names_size > 0 && table.names[table.names_size - 1] == '\0')
            return table;
    }
    return (struct elf_table){0};
}

static inline const char *elf_name(const struct elf_table *table, size_t offset)
{
    return offset < table->names_size ? table->names + offset : "";
}
