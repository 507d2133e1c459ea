/* The executable and the libraries that a process has mapped, known by what they export and never by name. */
#pragma once

#include "elf/binary.h"
#include "proc/process.h"

struct module {
    char *path; /* for messages only: the file may be deleted, or in another mount namespace */
    struct binary *binary;
    uint64_t bias; /* from the file's addresses to the process's */
};

/* Picks the modules that export any of some names, and reads each file once for all processes. */
struct module_finder;

/* Borrows the names, which end with NULL. */
struct module_finder *module_finder_new(const char *const *names);
void module_finder_free(struct module_finder *finder);
DEFINE_SCOPED(module_finder)

/* Lets go of the files that it holds open, which may be those of a container that has gone. It takes NULL
 * too. */
void module_finder_close_files(struct module_finder *finder);

/* An array of struct module *, in address order. `unreadable` tells of the first file that it had to skip. */
GPtrArray *modules_find(struct module_finder *finder, const struct process *process, GError **unreadable,
                        GError **error);

/* The export's address in the process; 0 if there is none. */
uint64_t module_export(const struct module *module, const char *name);
