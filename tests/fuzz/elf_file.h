/*
 * Builds, in memory, the smallest shared library that binary_open() accepts. Its addresses equal its file
 * offsets. The functions abort on failure.
 */
#pragma once

#include "elf/binary.h"

/* The addresses of a GOT slot for the export, of a PLT stub that jumps through that slot, and of the code. */
#define ELF_SLOT 0xfc0
#define ELF_STUB 0xff0
#define ELF_CODE 0x1000
#define ELF_CODE_BYTES_MAX 0x1000

/* Returns a library that exports one symbol at this address and has no code yet. The caller owns it. */
struct binary *elf_file_new(const char *export, uint64_t address);

/* Replaces the code at ELF_CODE, and truncates the file after it. */
void elf_file_set_code(struct binary *binary, const uint8_t *code, size_t bytes);
