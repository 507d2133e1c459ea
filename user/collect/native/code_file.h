/* What is known of each call in a file of machine code. All processes that map the file share it. */
#pragma once

#include "elf/cfi.h"
#include "proc/mappings.h"
#include "proc/target_fs.h"
#include "profile/stacks.h"

struct code_file;
struct code_files;

/* Borrows the table, which gets the frames. */
struct code_files *code_files_new(struct stack_table *frames);
/* After all of its files. */
void code_files_free(struct code_files *files);

/* NULL if it is not ELF, or has gone. `bias` leads from the file's addresses to the process's. */
struct code_file *code_file_open(struct code_files *files, const struct process *process,
                                 const struct mapping *mapping, uint64_t *bias);
/* Each share is freed on its own. */
struct code_file *code_file_ref(struct code_file *file);
void code_file_free(struct code_file *file);

/* These are valid until the next call for the file. */
const struct cfi_rule *code_file_rule(struct code_file *file, uint64_t address);
/* The innermost first, since calls can be inlined. One is NULL if the table is full. The gate has none. */
const GPtrArray *code_file_frames(struct code_file *file, uint64_t address, const struct target_fs *fs);

/* The frames that the files have in store. */
void code_files_mark(const struct code_files *files, struct marks *marks);
