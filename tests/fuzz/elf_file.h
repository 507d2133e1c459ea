/* The least library that a struct binary can be made of. Its addresses are its offsets. */
#pragma once

#include "elf/binary.h"

/* A stub of the table of linked functions comes before the code, and jumps through the slot to the export. */
#define ELF_SLOT 0xfc0
#define ELF_STUB 0xff0
#define ELF_CODE 0x1000
#define ELF_CODE_BYTES_MAX 0x1000

/* It has one export, and no code yet. */
struct binary *elf_file_new(const char *export, uint64_t address);

void elf_file_set_code(struct binary *binary, const uint8_t *code, size_t bytes);
