/*
 * Decides which allocator functions and tables of a program the shim will hook. The plan is read from the
 * program's ELF files and their load addresses, so it also holds for the forked children of a process. One
 * thread builds a plan. After that it does not change, and any thread may read it.
 */
#pragma once

#include "arch/detour.h"
#include "inject/remote_syscall.h"
#include "malloc/allocators.h"
#include "python/allocator_tables.h"
#include "python/interpreter.h"

/* One allocator function that will jump to the shim. */
struct hook {
    struct detour detour;
    enum probe_role role;
    uint64_t nothrow_function; /* for operator new, an equivalent that returns NULL on failure; else 0 */
    bool is_glibc;
    unsigned area; /* the index of its trampoline area, and of that area's anchor */
};

/* All addresses are those in the process. */
struct shim_plan {
    GArray *hooks;   /* of struct hook */
    GArray *anchors; /* of uint64_t: for each allocator, an address that its trampoline area must be near */
    const char *unhookable;         /* the name of a function that cannot be hooked safely, or NULL */
    struct code_cave cave;          /* its address is 0 if no file has room for one */
    uint64_t tables[HOOKED_TABLES]; /* CPython's `mem` and `obj` allocator tables; 0 if not found */
    /* The initial entries of those tables. They are 0 if the tables are not to be hooked. */
    uint64_t table_functions[HOOKED_TABLES][OBJECT_FUNCTIONS];
    bool is_free_threaded;
    uint64_t raw_malloc; /* the function that PYTHONMALLOC=malloc puts in the tables */
};

/* Returns an empty plan, which the caller owns. */
struct shim_plan *shim_plan_new(void);
void shim_plan_free(struct shim_plan *plan);

/*
 * Adds a hook for each allocator function that the module exports. If one cannot be hooked, it sets
 * `unhookable`, and shim_install() will refuse the plan.
 */
void shim_plan_add_allocator(struct shim_plan *plan, const struct module *module, bool is_glibc);

/*
 * Adds the interpreter's allocator tables. If they cannot be found, the shim will not see Python's objects.
 */
void shim_plan_add_python(struct shim_plan *plan, const struct interpreter *python);
