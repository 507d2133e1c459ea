/*
 * A fake process whose memory is a recorded image, to which an input applies its edits. Only one process can
 * have edits applied at a time. The functions abort on failure.
 */
#pragma once

#include "edits.h"
#include "image.h"
#include "python/interpreter.h"

struct edited_process {
    struct image *image;
    struct process *process;
    struct process *parent; /* a process that shares about a third of its pages */
    struct module module;
    struct interpreter python;
};

/* Loads an image into a new process, which lasts until the program exits. */
struct edited_process *edited_process_new(const char *image_path);

/*
 * Starts a run of one scenario, and borrows the edits until it ends. Each edit is applied at its moment,
 * which is counted in reads of the process. To make the run repeatable, the monotonic clock also advances
 * only when it is read.
 */
void edited_process_begin(struct edited_process *edited, enum scenario scenario, const struct edit *edits,
                          size_t count);

/* Ends the run, and undoes its edits. */
void edited_process_end(void);
