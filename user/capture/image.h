/* One process between two execs: what it has loaded, and where its probes go. */
#pragma once

#include "capture/links.h"
#include "events.h"
#include "python/interpreter.h"

struct image {
    uint32_t number;
    struct process *process;
    GPtrArray *modules;
    struct interpreter python;
    const struct module *libc;
    GArray *sites;      /* of struct probe_site */
    GPtrArray *caveats; /* sentences: what these probes will miss, or will cost */
};

/* Only reads. Fails with ERROR_NOT_PYTHON if the process has no interpreter, or has not loaded all of it yet.
 */
struct image *image_open(pid_t pid, GError **error);
void image_free(struct image *image);
DEFINE_SCOPED(image)

/* False once the process has run exec, or exited. */
bool image_is_current(const struct image *image);

/* What BPF needs to know about it. */
struct watched_process image_description(const struct image *image);
