/* An executable or library on disk. Addresses are the file's own, before any load bias. */
#pragma once

#include <libelf.h>
#include <stdint.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/ranges.h"

struct binary;

struct symbol {
    uint64_t address; /* 0 if there is no such symbol */
    uint64_t bytes;
};

/* Takes the descriptor. NULL if the file is not ELF for this architecture. */
struct binary *binary_open(int fd);
/* Each share is freed on its own. */
struct binary *binary_ref(struct binary *binary);
void binary_free(struct binary *binary);
DEFINE_SCOPED(binary)

int binary_fd(const struct binary *binary);
Elf *binary_elf(const struct binary *binary);

bool binary_has_section(const struct binary *binary, const char *name);

/* Of all sections whose names start so, once they are unpacked. */
uint64_t binary_section_bytes(const struct binary *binary, const char *prefix);

/* Whether a section of this name, as libelf now holds it, ends within a string. */
bool binary_has_unended_strings(const struct binary *binary, const char *name);

struct symbol binary_export(const struct binary *binary, const char *name);
bool binary_exports_address(const struct binary *binary, uint64_t address);

/* A file-local function, also under the suffix that link-time optimisation gives it. Stripping removes these.
 */
struct symbol binary_local_function(const struct binary *binary, const char *name);

/* Whether this is ordinary code, as opposed to a stub that calls another file. */
bool binary_in_text(const struct binary *binary, uint64_t address);

/* 0 if the file does not hold the address. */
uint64_t binary_file_offset(const struct binary *binary, uint64_t address);

/* The address at which an executable mapping of this file offset starts. */
bool binary_mapped_address(const struct binary *binary, uint64_t file_offset, uint64_t *address);

/* The rest of the page in which the file's code ends: executable, and never executed. It may be empty. */
struct range binary_code_slack(const struct binary *binary);

/* Returns how many bytes it read. They are the file's, so they hold no breakpoints. */
size_t binary_read(const struct binary *binary, uint64_t address, void *out, size_t bytes);

/* What a pointer into this same file holds before the program runs; 0 if unknown. */
uint64_t binary_initial_pointer(const struct binary *binary, uint64_t address);

/* The function of this same file whose address the loader puts in this slot, unless another file overrides
 * it. */
uint64_t binary_linked_function(const struct binary *binary, uint64_t slot);

/* The start of the one variable that, `offset` bytes in, begins life pointing to itself; 0 if there is none.
 */
uint64_t binary_self_pointer(const struct binary *binary, uint64_t offset);
