/* Where chains start, in the order that decides who gets an object that several reach. */
#pragma once

#include "scan/walk.h"

struct roots;

/* Borrows the walk. NULL if no interpreter has its modules. */
struct roots *roots_find(struct walk *walk);
void roots_free(struct roots *roots);
DEFINE_SCOPED(roots)

/* The user's globals, the user's frames, the libraries' globals, and then their frames. */
void roots_walk_named(struct roots *roots);

/*
 * Threads' stacks and states, and the static variables of C code, word by word. Since such a word may be
 * stale, it counts only for an object that has a reference to spare. So the strays must have been counted.
 */
void roots_walk_guessed(struct roots *roots);
