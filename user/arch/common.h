/* What the code for every processor shares. The threading rules are those of arch/machine.h. */
#pragma once

#include "arch/machine.h"

/* A search through a function's branches stops after this many instructions. */
#define FUNCTION_INSTRUCTIONS_MAX 4096

/* Returns whether an array of uint64_t has the address. */
bool has_address(const GArray *addresses, uint64_t address);

/* Appends the address to such an array, unless it is already there. Returns whether it was new. */
bool add_once(GArray *addresses, uint64_t address);

/* Returns an empty result for machine_references(). */
struct references *references_new(void);

/*
 * Returns whether `address` is in the thread's rseq critical section. The kernel aborts such a section after
 * a stop, but only if the thread resumes inside it, so running the stub there would skip the abort.
 */
bool is_in_restartable_sequence(const struct process *process, pid_t tid, uint64_t address);
