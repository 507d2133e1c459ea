/* Puts an image's probes in, and takes links out in the background, since each close waits on the kernel. */
#pragma once

#include "capture/image.h"
#include "capture/kernel.h"

struct prober;

/* Borrows the kernel. */
struct prober *prober_new(struct kernel *kernel);
/* Waits until all that was discarded is out. */
void prober_free(struct prober *prober);

struct probes {
    struct links *hot, *cold;
};

/* For an image that has a program. Its allocator calls count from the moment that all probes are in. */
bool prober_place(struct prober *prober, const struct image *image, struct probes *probes, GError **error);

/* Takes the links, which may be NULL. For any thread. */
void prober_discard(struct prober *prober, struct links *links);

/* Links that are still closing make every hit dearer, so new ones should wait while there are many. */
bool prober_is_behind(const struct prober *prober);
