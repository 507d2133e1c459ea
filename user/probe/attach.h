/*
 * Attaches and removes the probes of one image. Links are closed by background threads, because the kernel
 * makes each close wait.
 *
 * One thread at a time may attach, and it must not hold the collect lock. The functions that only remove
 * probes never block, and any thread may call them.
 */
#pragma once

#include "inject/install.h"
#include "probe/bpf_handle.h"
#include "probe/image.h"

/* Returns false and sets `error` if a read-only attach to the process would be refused. It attaches nothing.
 */
bool check_can_read(const struct bpf_handle *bpf, const struct attach_plan *plan,
                    const struct process *process, GError **error);

struct attach_state;

/* Never returns NULL. The BPF handle must outlive the result. */
struct attach_state *attach_state_new(struct bpf_handle *bpf, struct bpf_settings settings);
/* Calls attach_await_closing() first. */
void attach_state_free(struct attach_state *attach);

/* Waits until all discarded links are closed. No other thread may discard links meanwhile. */
void attach_await_closing(struct attach_state *attach);

/* What is attached to one image. Each pointer is NULL while that part is not attached. */
struct probes {
    struct uprobe_links *hot;  /* on the allocators, or with --inject on the shim's probe site */
    struct uprobe_links *cold; /* on rarely called functions, such as the interpreter's shutdown */
    struct uprobe_links *gpu;  /* on torch's reporting functions */
    struct shim *shim;
    uint32_t shim_density; /* what the shim was last told */
    int lock;              /* the descriptor from shim_lock(), or -1 */
    pid_t thread;          /* the thread that the links were made for */
};

#define NO_PROBES ((struct probes){.lock = -1})

/*
 * Attaches to an image that has a plan. Its allocations are recorded from the moment that all probes are in.
 * On failure it removes what it attached, returns false and sets `error`. ERROR_NOT_PYTHON means "try again":
 * for example, --inject must wait until the interpreter has started and a launch has stopped tracing it.
 */
bool attach_probes(struct attach_state *attach, const struct image *image, struct probes *probes,
                   bool with_allocators, GError **error);

/*
 * Adds the allocator probes to an image that has its other probes. BPF ignores them until
 * bpf_handle_set_enabled_image(). Returns false and sets `error` on failure.
 */
bool attach_allocator_probes(const struct attach_state *attach, const struct image *image,
                             struct probes *probes, GError **error);

/* Adds probes at `sites`, an array of struct probe_site, to an image that has its other probes. Returns false
 * and sets `error` on failure. */
bool attach_gpu_probes(struct attach_state *attach, const struct image *image, struct probes *probes,
                       const GArray *sites, GError **error);

/* Returns whether the image has a shim that samples more densely than BPF is now set to. */
bool attach_shim_is_too_dense(const struct attach_state *attach, const struct probes *probes);

/* Gives the image's shim the current density. If that fails, the shim's samples are still weighted correctly.
 */
void attach_thin_shim(const struct attach_state *attach, struct probes *probes);

/* Returns whether the links are perf links, which end with their thread. */
bool attach_links_to_threads(const struct attach_state *attach);

/* Discards all links of an image, and keeps its shim and its lock for attach_relink(). */
void attach_unlink(struct attach_state *attach, const struct image *image, struct probes *probes);

/* Makes the links again, for a thread that still runs. Returns false and sets `error` on failure. */
bool attach_relink(struct attach_state *attach, const struct image *image, struct probes *probes,
                   bool with_allocators, GError **error);

/*
 * Discards the links, and resets `probes` to NO_PROBES. A shim stays in the process, and disables itself.
 * `oom_victim` is the image if the OOM killer has chosen it, and otherwise NULL: the links are then closed
 * only after its memory has gone.
 */
void attach_remove_probes(struct attach_state *attach, struct probes *probes, struct image *oom_victim);

/* Takes the links, which may be NULL, and closes them in the background. */
void attach_discard_links(struct attach_state *attach, struct uprobe_links *links);

/* Returns whether so many links are still closing that new ones should wait. Each one slows every probe hit.
 */
bool attach_is_behind(const struct attach_state *attach);
