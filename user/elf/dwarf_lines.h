/*
 * Finds the source line of an instruction, and the inlined calls that it is part of, from a file's DWARF.
 *
 * A struct dwarf_lines is not thread-safe, and uses binary_elf(): one thread at a time may use it, its binary
 * and its budget. Opening and lookups are slow, so do neither under the collect lock.
 */
#pragma once

#include "elf/binary.h"
#include "proc/target_fs.h"

struct source_location {
    const char *function; /* the mangled name if DWARF has one, or else the plain name; NULL if unknown */
    const char *file;     /* NULL if unknown */
    int line;             /* 0 if unknown */
};

struct dwarf_lines;

/*
 * Loads the DWARF of a binary, and takes a reference to the binary. `fs` is used to find a supplementary file
 * from dwz. libdw holds all of the DWARF in memory, so its size is subtracted from `*budget_bytes`, which
 * must outlive the result. The caller owns the result. It is NULL if the binary has no usable DWARF, or more
 * than the budget allows.
 */
struct dwarf_lines *dwarf_lines_open(struct binary *binary, const struct target_fs *fs,
                                     uint64_t *budget_bytes);

/* Frees the DWARF, and returns its size to the budget. `lines` may be NULL. */
void dwarf_lines_free(struct dwarf_lines *lines);

/*
 * Returns the frames at `address` as an array of struct source_location: the inlined functions, innermost
 * first, and then the function that contains them. There is always at least one element, even if `lines` is
 * NULL or nothing is known. The caller owns the array, but its strings are valid only until `lines` is freed.
 */
GArray *dwarf_lines_at(struct dwarf_lines *lines, uint64_t address);
