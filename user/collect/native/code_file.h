/*
 * The unwind rules and frame names of one executable or library. All processes that map the file share one
 * struct code_file. The caller holds the unwinder's lock.
 */
#pragma once

#include "collect/native/native_frame.h"
#include "elf/cfi.h"
#include "proc/mappings.h"
#include "proc/target_fs.h"

struct code_file;

/* The set of open files. They share one budget for DWARF. */
struct code_files;

struct code_files *code_files_new(void);
/* Free all of its files first. */
void code_files_free(struct code_files *files);

/*
 * Returns a reference to the file of a mapping, or NULL if the file is not ELF or is no longer mapped. Sets
 * `bias` to what must be added to an address in the file to get the address in the process.
 */
struct code_file *code_file_open(struct code_files *files, const struct process *process,
                                 const struct mapping *mapping, uint64_t *bias);
struct code_file *code_file_ref(struct code_file *file);
/* Drops one reference. */
void code_file_free(struct code_file *file);

/* Returns the unwind rule at a file address, or NULL if there is none. It is valid until the next call. */
const struct cfi_rule *code_file_rule(struct code_file *file, uint64_t address);

/*
 * Returns the struct native_frame at a file address, innermost first: there are several if calls were
 * inlined, and none in the shim. The array is valid until the next call. The first call loads symbols and
 * DWARF.
 */
const GPtrArray *code_file_frames(struct code_file *file, uint64_t address, const struct target_fs *fs);
