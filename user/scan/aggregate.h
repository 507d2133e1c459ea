/* Adds up the objects of a finished walk by reference path and by holder. */
#pragma once

#include "scan/walk.h"

/*
 * Adds the walk's paths and holders to `holders`, which copies all strings. `program` and `process` are as in
 * struct holder and struct reference_path. Call it once for a walk, from the thread that runs the scan.
 */
void aggregate_walk(struct walk *walk, const char *program, const char *process, struct holders *holders);
