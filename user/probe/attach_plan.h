/* What a Python process has loaded, and where its probes go. A fork shares its parent's. */
#pragma once

#include "probe/sites.h"
#include "events.h"
#include "inject/plan.h"
#include "malloc/glibc_heap.h"

struct program {
    GPtrArray *modules;
    struct interpreter python; /* without its process */
    const struct module *libc;
    struct range loop;     /* the interpreter's */
    uint64_t loader_state; /* as in struct python_description */
    struct main_arena main_arena;
    bool has_glibc, has_other_malloc;
    struct sites *sites;
    struct gate_plan *plan;
};

struct module_finder *program_finder_new(void);

bool module_is_allocator(const struct module *module);

/* Only reads. Fails with ERROR_NOT_PYTHON if the process has no interpreter, or has not loaded all of it yet.
 */
struct program *program_open(struct module_finder *finder, const struct process *process, GError **error);

/* Each share is freed on its own. */
struct program *program_share(struct program *program);
void program_free(struct program *program);
DEFINE_SCOPED(program)

/* What BPF needs to know about it. */
struct python_description program_description(const struct program *program);
