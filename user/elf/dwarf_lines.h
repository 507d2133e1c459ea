/* The source line of an instruction, and the calls that were inlined there, from DWARF. */
#pragma once

#include "elf/binary.h"
#include "proc/target_fs.h"

struct source_location {
    const char *function; /* as the linker has it, or as the source does; may be NULL */
    const char *file;     /* NULL if it is not known */
    int line;
};

struct dwarf_lines;

/*
 * Shares the binary. libdw holds all of its DWARF in memory, and that is taken from `budget_bytes` until it
 * is freed. NULL if there is none, or too much.
 */
struct dwarf_lines *dwarf_lines_open(struct binary *binary, const struct target_fs *fs,
                                     uint64_t *budget_bytes);
void dwarf_lines_free(struct dwarf_lines *places);

/* An array of struct source_location, the innermost first and at least one. `places` may be NULL. */
GArray *dwarf_lines_at(struct dwarf_lines *places, uint64_t address);
