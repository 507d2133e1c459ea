/* Scans the objects of a job on a thread of its own, and follows the holders from scan to scan. It needs no
 * BPF. */
#pragma once

#include "proc/tree.h"
#include "profile/snapshot.h"

struct scanner;

struct scanner *scanner_new(bool merges_workers);
/* Cuts a scan short. */
void scanner_free(struct scanner *scanner);
DEFINE_SCOPED(scanner)

/*
 * Not while it is busy. It takes `nodes`, an array of struct tree_node, and `sampled_blocks`, which is NULL
 * or as from capture_sampled_blocks.
 */
void scanner_start(struct scanner *scanner, GArray *nodes, GHashTable *sampled_blocks);

/* From the start until the result is collected. */
bool scanner_is_busy(const struct scanner *scanner);

/* Returns whether a scan has ended just now. */
bool scanner_collect(struct scanner *scanner);

/* It may be called from a signal handler. */
void scanner_cancel(struct scanner *scanner);

struct scanner_status {
    uint64_t objects;
    unsigned process, processes; /* which of how many it is at, from 1 */
    double seconds;
};

struct scanner_status scanner_status(const struct scanner *scanner);

/* The latest whole scan, or failing that a partial one. NULL before the first. */
struct holders *scanner_holders(const struct scanner *scanner);

/* Not while it is busy. */
void scanner_mark(const struct scanner *scanner, struct marks *marks);

/* A snapshot of that scan alone. */
struct snapshot *scanner_snapshot(const struct scanner *scanner);
