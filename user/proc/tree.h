/*
 * Walks the processes of a job, as /proc shows them. Any thread may call these functions, but not under the
 * collect lock.
 */
#pragma once

#include "proc/process.h"

struct tree_node {
    pid_t pid;
    pid_t parent; /* its nearest ancestor in the same walk, or 0 for a root */
};

/* Which processes a walk visits after its roots. */
enum tree_reach {
    TREE_ROOTS_ONLY,
    TREE_CHILDREN, /* all descendants whose parents still run */
    /* Also the forks whose parents have exited. Finding them reads a file of every process on the machine. */
    TREE_CHILDREN_AND_ORPHANS,
};

/* What a visitor tells the walk to do next. */
enum tree_step {
    TREE_DESCEND,
    TREE_SKIP_CHILDREN,
    TREE_STOP,
};

/*
 * Handles one process of a walk. `process` is valid only during the call. It is NULL for a zombie, or for a
 * process that cannot be opened.
 */
typedef enum tree_step tree_visitor(void *context, struct tree_node node, const struct process *process);

/*
 * Visits `roots`, an array of pid_t, and then their descendants, breadth first. Each process is visited once,
 * and before its children are listed, so a child that it forks during the visit is still found. The profiler
 * itself is left out, and so is every process after the first 65,536. Returns false if the visitor stopped
 * the walk.
 */
bool process_tree_walk(const GArray *roots, enum tree_reach reach, tree_visitor *visit, void *context);

/*
 * Returns the nodes of a walk in a new array of struct tree_node, which the caller owns. With
 * `with_descendants` the walk is TREE_CHILDREN_AND_ORPHANS, and without it TREE_ROOTS_ONLY.
 */
GArray *process_tree_list(const GArray *roots, bool with_descendants);
