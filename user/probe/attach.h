/* Puts an image's probes in, and takes links out in the background, since each close waits on the kernel. */
#pragma once

#include "inject/install.h"
#include "probe/bpf_handle.h"
#include "probe/image.h"

/* What would refuse a read-only attach, found out without one. */
bool check_can_read(const struct bpf_handle *bpf, const struct attach_plan *plan,
                    const struct process *process, GError **error);

struct attach_state;

/* Borrows the kernel. */
struct attach_state *attach_state_new(struct bpf_handle *bpf, struct bpf_settings settings);
void attach_state_free(struct attach_state *attach);

/* Waits until all that was discarded is out, as attach_state_free does. No other thread may discard
 * meanwhile. */
void attach_await_closing(struct attach_state *attach);

struct probes {
    struct uprobe_links *hot, *cold, *gpu;
    struct shim *shim; /* with --inject; `hot` is then the probe on its site */
    int lock;
    pid_t thread; /* that the links were made for */
};

#define NO_PROBES ((struct probes){.lock = -1})

/*
 * For an image that has a program. Its allocator calls count from the moment that all probes are in. The gate
 * has to wait, with ERROR_NOT_PYTHON, until the interpreter has started and a launch has let go of it.
 */
bool attach_probes(struct attach_state *attach, const struct image *image, struct probes *probes,
                   GError **error);

/* For an image that has its other probes. `sites` is an array of struct probe_site. */
bool attach_gpu_probes(struct attach_state *attach, const struct image *image, struct probes *probes,
                       const GArray *sites, GError **error);

/* Perf links end with their thread, and must then be made again for another. */
bool attach_links_to_threads(const struct attach_state *attach);
bool attach_relink(struct attach_state *attach, const struct image *image, struct probes *probes,
                   GError **error);

/* The gate stays in, and goes to sleep. */
void attach_remove_probes(struct attach_state *attach, struct probes *probes);

/* Takes the links, which may be NULL. For any thread. */
void attach_discard_links(struct attach_state *attach, struct uprobe_links *links);

/* Links that are still closing make every hit dearer, so new ones should wait while there are many. */
bool attach_is_behind(const struct attach_state *attach);
