/* Decides whose each sampled page is, charges it, and measures the terms of the balance. */
#pragma once

#include "profile/space.h"

/* Fills in all but the kernel's growth and the age. */
struct balance census_take(struct page_table *table, uint32_t pool_thinning);
