/* Adds up a finished walk by chain and by holder. */
#pragma once

#include "scan/walk.h"

/* `program` and `process` are as in struct holder and struct chain. */
void fold_walk(struct walk *walk, const char *program, const char *process, struct holders *holders);
