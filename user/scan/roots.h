/*
 * Finds the roots of the object graph, and walks from them in the order that decides which root is charged
 * for an object that several of them reach. Call these functions from the thread that runs the scan.
 */
#pragma once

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
 * of the user's code, the globals of libraries, and the running frames of libraries. Call it once.
 */
void roots_walk_named(struct roots *roots);

/*
 * Walks from memory whose layout is not known, by trying each word as a pointer: the value stacks of running
 * frames, the thread and interpreter states, and the static variables of C code.
 *
 * Such a word may be stale, so it cannot claim an object whose references are all accounted for. Call this
 * after roots_walk_named() and unreachable_count(), which does that accounting.
 */
void roots_walk_guessed(struct roots *roots);
