/* Adds up a finished walk by chain and by holder. */
#pragma once

#include "scan/walk.h"

/* `program` and `process` are as in struct holder and struct reference_path. */
void aggregate_walk(struct walk *walk, const char *program, const char *process, struct holders *holders);
