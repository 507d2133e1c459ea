/*
 * Keeps copies of large parts of a process's anonymous memory, for a caller that reads a few bytes from one
 * random page after another. It reads only resident pages. One thread at a time may use a copy.
 */
#pragma once

#include "proc/process.h"

struct bulk_copy;

/* Returns an empty copy that will take at most `bytes_max`. The process must outlive it. */
struct bulk_copy *bulk_copy_new(const struct process *process, uint64_t bytes_max);
void bulk_copy_free(struct bulk_copy *copy);

/*
 * Returns the bytes of a page as they were when its span was first asked for, which the copy owns. Returns
 * NULL if the page is not in the copy.
 */
const uint8_t *bulk_copy_page(struct bulk_copy *copy, uint64_t page);

/* Leaves the page that contains this address out of the copy from now on. */
void bulk_copy_forget(struct bulk_copy *copy, uint64_t address);
