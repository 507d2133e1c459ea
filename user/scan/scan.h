/* Who holds the objects of one process. It is only read, and it runs on meanwhile. */
#pragma once

#include "malloc/glibc_heap.h"
#include "scan/context.h"

struct scan_target {
    const struct interpreter *python;
    const struct process *parent; /* if that forked it, and is scanned too; else NULL */
    char *const *source_roots;
    struct main_arena main_arena; /* zeros unless its malloc is glibc's */
    const char *program, *label;  /* as in struct holder and struct reference_path */
    GArray *sampled_blocks;       /* of struct sampled_block */
};

/*
 * Adds to the holders whatever it finds, and to their gaps what it could not do. Returns false, and adds
 * nothing, for a child whose interpreter has not started or has ended.
 */
bool scan_process(const struct scan_target *target, struct scan_progress *progress, struct holders *holders);
