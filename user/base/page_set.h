/* Counts distinct pages, by any numbers that mostly come in runs. It takes a bit for each. For any thread. */
#pragma once

#include <stdint.h>

#include "base/cleanup.h"

struct page_set;

struct page_set *page_set_new(void);
void page_set_free(struct page_set *set);
DEFINE_SCOPED(page_set)

void page_set_add(struct page_set *set, const uint64_t *numbers, size_t count);
uint64_t page_set_count(struct page_set *set);
