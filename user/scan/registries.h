/*
 * Finds the tables inside the interpreter that Python code can add to, but that no variable refers to: the
 * atexit callbacks and the interned strings. Their addresses are not published, so each is recognized by its
 * contents. Call these functions from the thread that runs the scan.
 */
#pragma once

#include "scan/walk.h"

/*
 * Up to 3.13 the atexit callbacks are a C array. This searches `area` for it, and if it is there, adds a root
 * and visits the callbacks.
 */
void registries_visit_atexit_array(struct walk *walk, struct range area);

/*
 * If the object that a word of the interpreter points to is one of the tables, this adds a root for it,
 * visits it and returns true.
 */
bool registries_visit_object(struct walk *walk, uint64_t word);
