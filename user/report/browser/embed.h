/* Puts the files that a browser needs into the program. */
#pragma once

/* Embeds a file as a string. The Makefile must list each such file as a prerequisite of the object. */
#define EMBED(name, path)                                                                                    \
    __attribute__((visibility("hidden"))) extern const char(name)[];                                         \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" path "\"\n.byte 0\n.popsection")
