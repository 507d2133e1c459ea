/*
 * An ELF executable or shared library on disk: its symbols, sections, segments and initial data. Every
 * address here is a virtual address in the file. Add the load bias to get the address in a process.
 *
 * The file comes from the target, so it is untrusted. A section that is malformed, or larger than 64 MiB, is
 * treated as having no contents.
 *
 * A binary is reference counted and has its own lock, so several threads may use one at once. The exception
 * is binary_elf(). Opening a file and searching its symbols can be slow, so do neither under the collect
 * lock.
 */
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

/*
 * Opens the file behind `fd`, and returns a reference that the caller owns. It takes ownership of `fd` even
 * on failure. Returns NULL if `fd` is -1, or if the file is not a 64-bit ELF file for this processor.
 */
struct binary *binary_open(int fd);

/* Adds a reference and returns `binary`. binary_free() drops one reference, and accepts NULL. */
struct binary *binary_ref(struct binary *binary);
void binary_free(struct binary *binary);
DEFINE_SCOPED(binary)

/*
 * Returns the file's descriptor, which the binary owns. Read it with pread(), since other threads share it.
 */
int binary_fd(const struct binary *binary);

/*
 * Returns libelf's handle, which the binary owns. Calls on the handle bypass the binary's lock, so no other
 * thread may use the binary while the handle, or a libdw object made from it, is being used.
 */
Elf *binary_elf(const struct binary *binary);

/* Returns whether the file has a section of this name. */
bool binary_has_section(const struct binary *binary, const char *name);

/*
 * Returns the total size, after decompression, of the sections whose names start with `prefix`. It does not
 * load them.
 */
uint64_t binary_section_bytes(const struct binary *binary, const char *prefix);

/*
 * Returns whether a section of this name does not end with a NUL. It looks at the data that libelf holds, so
 * call it after a compressed section has been decompressed.
 */
bool binary_has_unterminated_strings(const struct binary *binary, const char *name);

/* Returns the symbol that the file defines under this name in .dynsym. Its address is 0 if there is none. */
struct symbol binary_export(const struct binary *binary, const char *name);

/* Returns whether some symbol in .dynsym has this address. */
bool binary_exports_address(const struct binary *binary, uint64_t address);

/*
 * Returns a function's symbol from .symtab, which also lists static functions. The name may have a suffix
 * from the compiler, such as ".lto_priv.0". The address is 0 if there is no such symbol, as in a stripped
 * file.
 */
struct symbol binary_local_function(const struct binary *binary, const char *name);

/* Returns whether the address is in an executable section other than the PLT. */
bool binary_in_text(const struct binary *binary, uint64_t address);

/* Returns the offset in the file from which this address is loaded, or 0 if there is none, as for .bss. */
uint64_t binary_file_offset(const struct binary *binary, uint64_t address);

/*
 * Finds the address that corresponds to `file_offset`, the offset of an executable mapping in /proc/PID/maps.
 * The load bias is the mapping's start minus `*address`. Returns false if no executable segment covers the
 * offset.
 */
bool binary_mapped_address(const struct binary *binary, uint64_t file_offset, uint64_t *address);

/*
 * Returns the range from the end of the last executable segment to the end of its page. It is mapped
 * executable but holds none of the file's code. The range is empty if another segment starts in that page.
 */
struct range binary_code_padding(const struct binary *binary);

/*
 * Reads up to `bytes` bytes at `address` from the file, and returns how many it read. Unlike a process's
 * memory, the file never contains uprobe breakpoints or patches.
 */
size_t binary_read(const struct binary *binary, uint64_t address, void *out, size_t bytes);

/*
 * Returns the initial value of the pointer variable at `address`, if it points into this same file. Returns 0
 * if the variable cannot be read, or if the dynamic loader sets it from a symbol.
 */
uint64_t binary_initial_pointer(const struct binary *binary, uint64_t address);

/*
 * Returns the function that the GOT entry at `slot` is bound to, if this same file defines it, or else 0. At
 * run time another file may interpose its own definition.
 */
uint64_t binary_linked_function(const struct binary *binary, uint64_t slot);

/*
 * Finds a struct in writable data whose member at `offset` is initialised to the address of the struct
 * itself, like the head of an empty circular list. Returns that address, or 0 unless there is exactly one
 * such struct.
 */
uint64_t binary_self_pointer(const struct binary *binary, uint64_t offset);
