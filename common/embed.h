/* Puts a text file of the source tree into the program. make cannot see the dependency, so the
 * folder's build.mk must name it. */
#pragma once

/* Declares `const char name[]`, NUL-terminated. */
#define EMBED_TEXT(name, path)                                                               \
    __asm__(".pushsection .rodata\n" #name ":\n.incbin \"" path "\"\n.byte 0\n.popsection"); \
    extern const char(name)[] __attribute__((visibility("hidden")))
