/*
 * Finds the name of the function that contains an address, from a file's symbol table. Only the addresses are
 * kept in memory. Each name is read from disk when it is needed, because libtorch has 70 MB of them.
 */
#pragma once

#include "elf/binary.h"

struct symtab;

/*
 * Indexes the functions in .symtab or, if the file is stripped, in .dynsym, and takes a reference to the
 * binary. The caller owns the result, which is never NULL. This function uses binary_elf(), so no other
 * thread may be using the binary. Do not call it under the collect lock. symtab_free() accepts NULL.
 */
struct symtab *symtab_open(struct binary *binary);
void symtab_free(struct symtab *symtab);

/*
 * Returns the mangled name of the function that contains `address`, which the caller frees. Returns NULL if
 * no symbol covers the address. Any thread may call it.
 */
char *symtab_name_at(const struct symtab *symtab, uint64_t address);
