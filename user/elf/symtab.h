/* The symbol of the function that an address is in. The names stay on disk: libtorch has 70 MB of them. */
#pragma once

#include "elf/binary.h"

struct function_names;

/* Shares the binary. It uses the full symbol table, or else the exports. */
struct function_names *function_names_open(struct binary *binary);
void function_names_free(struct function_names *names);

/* As the linker has it. NULL if no symbol covers the address. */
char *function_name_at(const struct function_names *names, uint64_t address);
