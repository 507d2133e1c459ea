/* Records the memory of a process. For the main thread. */
#pragma once

#include "capture/image.h"
#include "capture/kernel.h"
#include "profile/snapshot.h"

struct capture;

/* Loads the BPF programs, and touches no process yet. */
struct capture *capture_new(struct kernel_settings settings, GError **error);

/* Waits until the probes are out, which can take seconds on an old kernel. Snapshots must not outlive the
 * capture. */
void capture_free(struct capture *capture);

/* Takes the image, and starts recording it in place of the one before, whose memory an exec has released. */
bool capture_attach(struct capture *capture, struct image *image, GError **error);

/* NULL before the first attach. */
const struct image *capture_image(const struct capture *capture);

/* Becomes readable when capture_state may have changed. */
int capture_state_fd(const struct capture *capture);

struct capture_state {
    enum image_state image;
    uint32_t execs; /* since the image was attached */
};

struct capture_state capture_state(struct capture *capture);

/* Quick, and up to a second old. */
struct totals capture_totals(struct capture *capture);
double capture_seconds(const struct capture *capture);

/* With `is_last`, recording stops at this snapshot, and the probes begin to come out. */
struct snapshot *capture_snapshot(struct capture *capture, bool is_last);
