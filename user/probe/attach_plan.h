/*
 * Describes what a Python process has loaded (its interpreter, C library and allocators) and where its probes
 * and hooks go. A forked child has the same files at the same addresses, so it shares its parent's plan.
 *
 * A plan does not change once it is open, and its reference count is atomic, so any thread may hold one.
 */
#pragma once

#include "events.h"
#include "inject/plan.h"
#include "malloc/glibc_heap.h"
#include "probe/sites.h"

struct attach_plan {
    GPtrArray *modules;           /* of struct module: the interpreters, allocators and dynamic loader */
    struct interpreter python;    /* its `process` is NULL, because processes share the plan */
    const struct module *libc;    /* one of `modules` */
    struct range loop;            /* the addresses of _PyEval_EvalFrameDefault, the bytecode loop */
    uint64_t loader_state;        /* the address of the dynamic loader's _r_debug.r_state, or 0 */
    struct main_arena main_arena; /* set only if has_glibc */
    bool has_glibc, has_other_malloc;
    struct sites *sites;         /* where the uprobes go */
    struct shim_plan *shim_plan; /* what --inject hooks */
};

/* Returns a module finder for attach_plan_open(). The caller owns it. */
struct module_finder *attach_plan_finder_new(void);

/* Returns whether the module exports a malloc that the program may use, which the dynamic loader's is not. */
bool module_is_allocator(const struct module *module);

/*
 * Builds the plan for a process, which it only reads. Returns a reference that the caller owns, or NULL with
 * `error` set. The error is ERROR_NOT_PYTHON if the process has no interpreter, or has not finished loading
 * the interpreter and the C library.
 *
 * This parses ELF files, so it must not be called under the collect lock. Only one thread at a time may use
 * `finder`.
 */
struct attach_plan *attach_plan_open(struct module_finder *finder, const struct process *process,
                                     GError **error);

/* Adds a reference, and returns the plan. */
struct attach_plan *attach_plan_ref(struct attach_plan *plan);

/* Drops a reference, and frees the plan with the last one. `plan` may be NULL. */
void attach_plan_free(struct attach_plan *plan);
DEFINE_SCOPED(attach_plan)

/* Returns the addresses and offsets that the BPF programs need to walk the process's Python stacks. */
struct python_description attach_plan_description(const struct attach_plan *plan);
