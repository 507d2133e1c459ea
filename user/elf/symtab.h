/* The symbol of the function that an address is in. The names stay on disk: libtorch has 70 MB of them. */
#pragma once

#include "elf/binary.h"

struct symtab;

/* Shares the binary. It uses the full symbol table, or else the exports. */
struct symtab *symtab_open(struct binary *binary);
void symtab_free(struct symtab *names);

/* As the linker has it. NULL if no symbol covers the address. */
char *symtab_name_at(const struct symtab *names, uint64_t address);
