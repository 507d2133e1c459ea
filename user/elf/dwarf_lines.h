/* The source line of an instruction, and the calls that were inlined there, from DWARF. */
#pragma once

#include "elf/binary.h"
#include "proc/target_fs.h"

struct source_place {
    const char *function; /* as the linker has it, or as the source does; may be NULL */
    const char *file;     /* NULL if it is not known */
    int line;
};

struct source_places;

/*
 * Shares the binary. libdw holds all of its DWARF in memory, and that is taken from `budget_bytes` until it
 * is freed. NULL if there is none, or too much.
 */
struct source_places *source_places_open(struct binary *binary, const struct vantage *vantage,
                                         uint64_t *budget_bytes);
void source_places_free(struct source_places *places);

/* An array of struct source_place, the innermost first and at least one. `places` may be NULL. */
GArray *source_places_at(struct source_places *places, uint64_t address);
