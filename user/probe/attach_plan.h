/* What a Python process has loaded, and where its probes go. A fork shares its parent's. */
#pragma once

#include "events.h"
#include "inject/plan.h"
#include "malloc/glibc_heap.h"
#include "probe/sites.h"

struct attach_plan {
    GPtrArray *modules;
    struct interpreter python; /* without its process */
    const struct module *libc;
    struct range loop;     /* the interpreter's */
    uint64_t loader_state; /* as in struct python_description */
    struct main_arena main_arena;
    bool has_glibc, has_other_malloc;
    struct sites *sites;
    struct shim_plan *shim_plan;
};

struct module_finder *attach_plan_finder_new(void);

bool module_is_allocator(const struct module *module);

/* Only reads. Fails with ERROR_NOT_PYTHON if the process has no interpreter, or has not loaded all of it yet.
 */
struct attach_plan *attach_plan_open(struct module_finder *finder, const struct process *process,
                                     GError **error);

/* Each share is freed on its own. */
struct attach_plan *attach_plan_ref(struct attach_plan *plan);
void attach_plan_free(struct attach_plan *plan);
DEFINE_SCOPED(attach_plan)

/* What BPF needs to know about it. */
struct python_description attach_plan_description(const struct attach_plan *plan);
