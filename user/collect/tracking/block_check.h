/*
 * Checks that the sampled blocks are still allocated while their frees cannot be seen.
 *
 * An address that is in use proves little, because malloc soon hands a freed one out again. So a block must
 * also keep its chunk's size and its first words. Words that change just before the pause, while the block is
 * known to be live, are left out. Only hashes of the words are kept.
 *
 * A check takes three steps. The first and the last need the collect lock, and the second must not have it.
 */
#pragma once

#include "collect/image_accounts.h"
#include "probe/image.h"

/* Returns a new array with a private record for each block. Without `all`, it has only the carried blocks. */
GArray *block_checks_list(const struct image_accounts *accounts, bool all);

/* Reads the blocks. It skips those that are in swap, and stops if the process comes near a memory limit. */
void block_checks_read(GArray *checks, const struct process *process);

/*
 * Drops the carried blocks that have changed, that lie in `free_chunks` or that were unmapped, and remembers
 * the words of the others. `free_chunks` is a range set that was read after the listing, or NULL. Returns
 * whether it dropped any.
 */
bool block_checks_apply(const GArray *checks, struct image_accounts *accounts, const GArray *free_chunks);
