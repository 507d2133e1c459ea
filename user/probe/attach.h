/* Puts an image's probes in, and takes links out in the background, since each close waits on the kernel. */
#pragma once

#include "probe/image.h"
#include "probe/bpf_handle.h"
#include "inject/install.h"

/* What would refuse a read-only attach, found out without one. */
bool check_can_read(const struct kernel *kernel, const struct program *program, const struct process *process,
                    GError **error);

struct prober;

/* Borrows the kernel. */
struct prober *prober_new(struct kernel *kernel, struct kernel_settings settings);
void prober_free(struct prober *prober);

/* Waits until all that was discarded is out, as prober_free does. No other thread may discard meanwhile. */
void prober_await_closing(struct prober *prober);

struct probes {
    struct links *hot, *cold, *gpu;
    struct gate *gate; /* with --inject; `hot` is then the probe on its site */
    int lock;
    pid_t thread; /* that the links were made for */
};

#define NO_PROBES ((struct probes){.lock = -1})

/*
 * For an image that has a program. Its allocator calls count from the moment that all probes are in. The gate
 * has to wait, with ERROR_NOT_PYTHON, until the interpreter has started and a launch has let go of it.
 */
bool prober_place(struct prober *prober, const struct image *image, struct probes *probes, GError **error);

/* For an image that has its other probes. `sites` is an array of struct probe_site. */
bool prober_place_gpu(struct prober *prober, const struct image *image, struct probes *probes,
                      const GArray *sites, GError **error);

/* Perf links end with their thread, and must then be made again for another. */
bool prober_links_to_threads(const struct prober *prober);
bool prober_relink(struct prober *prober, const struct image *image, struct probes *probes, GError **error);

/* The gate stays in, and goes to sleep. */
void prober_remove(struct prober *prober, struct probes *probes);

/* Takes the links, which may be NULL. For any thread. */
void prober_discard(struct prober *prober, struct links *links);

/* Links that are still closing make every hit dearer, so new ones should wait while there are many. */
bool prober_is_behind(const struct prober *prober);
