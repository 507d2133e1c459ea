/*
 * Finds the accumulation points of one process in the history of its reference paths.
 *
 * The search goes from the leaves of the tree of paths towards its roots. Objects whose number grows pass
 * their bytes up to the path that refers to them, and so do the parts of a value that is replaced as a whole.
 * The first path that keeps such bytes and rises is the accumulation point. For a list of tensors, that is
 * the list. docs/reference/leaks.md describes the rules.
 *
 * The functions only read the history, on the thread that uses it.
 */
#pragma once

#include "leaks/path_history.h"
#include "profile/accumulation.h"

/* The search returns at most this many points for one process, the most severe first. */
#define CANDIDATES_MAX 32

/* An accumulation point in one process. Its texts are borrowed from the history until the next scan is added.
 */
struct candidate {
    struct accumulation point; /* without its keeping line and allocating lines */
    uint64_t id;               /* of its path */
    struct watched_word word;  /* that reveals its keeping line */
    const struct process_sizes *sizes;
    GArray *samples;   /* the struct path_sample of all the paths that it keeps alive */
    guint descriptors; /* how many sockets and file objects those have */
};

/* Returns a new array of struct candidate, which frees what they own. */
GArray *candidates_new(void);

/*
 * Appends the accumulation points of a history that has a scan. None is called growing unless it has been
 * measured for `least_seconds`.
 */
void search_history(const struct path_history *history, double least_seconds, GArray *candidates);
