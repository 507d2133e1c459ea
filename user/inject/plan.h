/* Where a program's allocators can be led to the gate. It is read from the files, and holds for forks too. */
#pragma once

#include "arch/detour.h"
#include "inject/remote_syscall.h"
#include "malloc/allocators.h"
#include "python/allocator_tables.h"
#include "python/interpreter.h"

struct hook {
    struct detour detour;
    enum probe_role role;
    uint64_t attempt; /* see struct shim_hook */
    bool is_glibc;
    unsigned area;
};

struct shim_plan {
    GArray *hooks;
    GArray *anchors; /* of uint64_t: for each allocator's file, an address that its island must be near */
    const char *unhookable; /* the name of a function that has no room for a jump, or NULL */
    struct code_cave cave;
    uint64_t tables[HOOKED_TABLES];                            /* 0 if not found */
    uint64_t table_functions[HOOKED_TABLES][OBJECT_FUNCTIONS]; /* as the file has them */
    bool is_free_threaded;
    uint64_t raw_malloc; /* what PYTHONMALLOC=malloc puts in the tables */
};

struct shim_plan *shim_plan_new(void);
void shim_plan_free(struct shim_plan *plan);

void shim_plan_add_allocator(struct shim_plan *plan, const struct module *module, bool is_glibc);
void shim_plan_add_python(struct shim_plan *plan, const struct interpreter *python);
