/* Where a program's allocators can be led to the gate. It is read from the files, and holds for forks too. */
#pragma once

#include "python/allocator_tables.h"
#include "python/interpreter.h"
#include "malloc/allocators.h"
#include "arch/detour.h"
#include "inject/remote_syscall.h"

struct hook {
    struct detour detour;
    enum probe_role role;
    uint64_t attempt; /* see struct gate_hook */
    bool is_glibc;
    unsigned island;
};

struct gate_plan {
    GArray *hooks;
    GArray *anchors; /* of uint64_t: for each allocator's file, an address that its island must be near */
    const char *unhookable; /* the name of a function that has no room for a jump, or NULL */
    struct spare_code spare;
    uint64_t tables[HOOKED_TABLES];                            /* 0 if not found */
    uint64_t table_functions[HOOKED_TABLES][OBJECT_FUNCTIONS]; /* as the file has them */
    bool is_free_threaded;
    uint64_t raw_malloc; /* what PYTHONMALLOC=malloc puts in the tables */
};

struct gate_plan *gate_plan_new(void);
void gate_plan_free(struct gate_plan *plan);

void gate_plan_add_allocator(struct gate_plan *plan, const struct module *module, bool is_glibc);
void gate_plan_add_python(struct gate_plan *plan, const struct interpreter *python);
