/*
 * Counts distinct pages, so that a page that several processes share is counted once. The caller chooses the
 * number that identifies a page. The set is a sparse bitmap, so it takes about one bit for each page if the
 * numbers mostly come in consecutive runs.
 *
 * Any thread may add and count, since the set has its own lock.
 */
#pragma once

#include <stdint.h>

#include "base/cleanup.h"

struct page_set;

/* Returns an empty set, which the caller owns. page_set_free() accepts NULL. */
struct page_set *page_set_new(void);
void page_set_free(struct page_set *set);
DEFINE_SCOPED(page_set)

/* Adds `count` page numbers. Those that are already in the set are ignored. */
void page_set_add(struct page_set *set, const uint64_t *numbers, size_t count);

/* Returns how many distinct numbers have been added. */
uint64_t page_set_count(struct page_set *set);
