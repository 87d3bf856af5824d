#pragma once

/* Declares `name` as a file's text, followed by a NUL. Make must be told that the object depends on it. */
#define EMBED_FILE(name, path)                                                               \
    __asm__(".pushsection .rodata\n" #name ":\n.incbin \"" path "\"\n.byte 0\n.popsection"); \
    extern const char(name)[] __attribute__((visibility("hidden")))
