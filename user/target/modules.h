/* The executable and the libraries that a process has mapped, known by what they export and never by name. */
#pragma once

#include "target/binary.h"
#include "target/process.h"

struct module {
    char *path; /* for messages only: the file may be deleted, or in another mount namespace */
    struct binary *binary;
    uint64_t bias; /* from the file's addresses to the process's */
};

/* An array of struct module *, in address order: those that export any of the NULL-terminated `names`. */
GPtrArray *modules_exporting(const struct process *process, const char *const *names, GError **error);

/* The export's address in the process; 0 if there is none. */
uint64_t module_export(const struct module *module, const char *name);
