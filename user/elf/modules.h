/*
 * Finds the executable and the libraries that a process has mapped. It recognises them by the symbols that
 * they export, and never by file name, since names differ between distributions and wheels.
 *
 * A finder has its own lock, so several threads may use one at once. Searching parses ELF files, so do not do
 * it under the collect lock.
 */
#pragma once

#include "elf/binary.h"
#include "proc/process.h"

/* An ELF file as it is loaded in one process. */
struct module {
    char *path;            /* for messages only: the file may be deleted, or in another mount namespace */
    struct binary *binary; /* the module holds a reference; other processes' modules may share the binary */
    uint64_t bias;         /* add it to an address in the file to get the address in the process */
};

/*
 * Selects the modules that export at least one of a list of symbols. It caches the answer for each file, so a
 * library that many processes map is parsed once.
 */
struct module_finder;

/*
 * Returns a finder, which the caller owns. `names` ends with NULL, and must outlive the finder.
 * module_finder_free() accepts NULL.
 */
struct module_finder *module_finder_new(const char *const *names);
void module_finder_free(struct module_finder *finder);
DEFINE_SCOPED(module_finder)

/*
 * Drops the finder's references to the files that it has selected, so that it does not keep open the files of
 * a container that has exited. Existing modules stay valid. `finder` may be NULL.
 */
void module_finder_close_files(struct module_finder *finder);

/*
 * Returns the selected modules of a process, as an array of struct module * in address order. The caller owns
 * the array, and freeing it frees the modules. It is empty if the process has exited.
 *
 * Returns NULL and sets `error` if the profiler may not open the process's files at all, or has run out of
 * descriptors. A single file that it may not read is skipped, and `*unreadable` is set for the first such
 * file. `unreadable` must not be NULL.
 */
GPtrArray *modules_find(struct module_finder *finder, const struct process *process, GError **unreadable,
                        GError **error);

/* Returns the address in the process of a symbol that the module exports, or 0 if it has no such symbol. */
uint64_t module_export(const struct module *module, const char *name);
