/*
 * Finds the roots of the object graph, and walks from them in the order that decides which root is charged
 * for an object that several of them reach. Call these functions from the thread that runs the scan.
 */
#pragma once

#include "profile/process_sizes.h"
#include "scan/walk.h"

struct roots;

/*
 * Finds sys.modules in each interpreter, and reserves every module, with its globals and the classes and
 * functions that it defines. The result borrows the walk, and the caller frees it with roots_free(). Returns
 * NULL if no interpreter has a readable sys.modules, as before startup or after shutdown.
 */
struct roots *roots_find(struct walk *walk);
void roots_free(struct roots *roots);
DEFINE_SCOPED(roots)

/*
 * Walks from the roots that have names, in this order: the globals of the user's modules, the running frames
 * of the user's code from the outermost on, the globals of libraries, the running frames of libraries, and
 * the atexit callbacks. The objects that libraries name directly stay theirs. Call it once.
 */
void roots_walk_named(struct roots *roots);

/* Walks from the globals and the running frames of the user's code alone. Call it instead of the others. */
void roots_walk_users(struct roots *roots);

/* If the process is an IPython kernel, adds the text of its cells to `sizes`. */
void roots_read_cells(struct roots *roots, struct process_sizes *sizes);

/*
 * Walks from memory whose layout is not known, by trying each word as a pointer: the value stacks of running
 * frames, the thread and interpreter states, and the static variables of C code.
 *
 * Such a word may be stale, so it cannot claim an object whose references are all accounted for. Call this
 * after roots_walk_named() and unreachable_count(), which does that accounting.
 */
void roots_walk_guessed(struct roots *roots);
