/*
 * Scans the objects of one Python process to find which variables keep its memory alive. The scan only reads
 * the process, which keeps running, so any object can change or be freed while it is read.
 *
 * This is the folder's entry point. A scan has these phases:
 * 1. scan/unreachable and scan/native/block_index list the allocated blocks.
 * 2. scan/roots finds the modules and the running frames, and scan/walk follows references from them.
 *    scan/traverse gives each object's referents, and scan/path_tree records how each was reached.
 * 3. scan/native follows the objects' pointers into native memory.
 * 4. The remaining objects and blocks are charged to guessed roots, or reported as unreachable or lost.
 * 5. scan/aggregate adds up the bytes by reference path and by holder, and scan/sizes lists what is needed
 *    to find the containers that grow from one scan to the next.
 *
 * Nothing in this folder is thread-safe. All state of a scan belongs to the thread that runs it, except for
 * struct scan_progress.
 */
#pragma once

#include "profile/process_sizes.h"
#include "scan/context.h"

/* The process to scan. The scan borrows all that this points to. */
struct scan_target {
    const struct interpreter *python;
    /*
     * The process that forked this one, if that is scanned too, or else NULL. Memory on pages that the two
     * still share is left out of this scan.
     */
    const struct process *parent;
    char *const *source_roots;            /* as source_roots() returns them */
    struct main_arena main_arena;         /* zeroed unless the process uses glibc's malloc */
    const char *program;                  /* the `program` of each struct holder */
    const char *label;                    /* the `process` of each struct reference_path */
    GArray *sampled_blocks;               /* of struct sampled_block; may be empty, and the scan sorts it */
    int64_t rank;                         /* in a distributed job, or negative */
    const struct process_sizes *previous; /* the last whole scan of this process, or NULL */
};

/*
 * Scans the process and adds the results to `holders`. If the scan was whole, it also adds a new struct
 * process_sizes to the array `all_sizes`. Whatever could not be read is counted in the gaps of
 * their statistics, and so is an early stop. Returns false, and adds nothing, if the target has a `parent`
 * and its interpreter has not started or has shut down.
 *
 * It can take minutes, so call it from a worker thread, without the collect lock. Another thread may watch or
 * cancel it through `progress`.
 */
bool scan_process(const struct scan_target *target, struct scan_progress *progress, struct holders *holders,
                  GPtrArray *all_sizes);

/*
 * Scans only what the variables of the user's code lead to, which in most jobs is a small part of the heap.
 * Returns new sizes, which the caller owns, or NULL if the scan could not be finished. `target->previous`
 * must come from this function too. It is called like scan_process().
 */
struct process_sizes *scan_users_variables(const struct scan_target *target, struct scan_progress *progress);
