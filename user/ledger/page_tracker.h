/* The sampled pages of one process, kept up to date from faults, unmappings and surveys. */
#pragma once

#include "base/residency.h"
#include "ledger/fills.h"
#include "ledger/live_allocs.h"

struct page_table;
struct space;

/* One page in 2^level is followed. Pages that came with no fault to show for it go to `no_fault_seen`. */
struct page_table *page_table_new(struct ledger *ledger, const struct stack *no_fault_seen, uint32_t level);
/* After its spaces. */
void page_table_free(struct page_table *table);
DEFINE_SCOPED(page_table)

uint32_t page_table_level(const struct page_table *table);
uint64_t page_table_records(const struct page_table *table);
uint64_t page_table_samples(const struct page_table *table);

/* Raises the level by one: half of the pages are forgotten, and the rest count double. */
void page_table_thin(struct page_table *table);

/* Borrows all four. */
struct space *space_new(struct page_table *table, struct payer *payer, struct holdings *blocks,
                        struct holdings *pools);
/* Releases all that it was charged. */
void space_free(struct space *space);

/* For a space that is new and empty. */
void space_inherit(struct space *space, struct space *parent, uint64_t forked_ns);

/* While it is not, the growth of its heap is KIND_UNWATCHED. */
void space_set_watched(struct space *space, bool is_watched);

/* From now on its blocks include small objects. */
void space_sample_objects(struct space *space);

struct fault {
    uint64_t address, time_ns;
    const struct stack *stack; /* NULL if none was taken */
    bool is_write, was_present;
};

void space_fault(struct space *space, struct fault fault);

/* A system call is adding pages. `is_new_mapping` says that all earlier fills of that range are over. */
void space_fill(struct space *space, struct fill fill, bool is_new_mapping);

/* Sampled blocks stand for the pages in this range, until it is unmapped. */
void space_add_block_pages(struct space *space, struct range range);
void space_give_back(struct space *space, struct range range, bool is_unmapped);

bool space_has_block_pages(const struct space *space);

/*
 * After events were lost. `block_ranges`, in any order, are what space_add_block_pages should have been
 * given; if they are `complete`, all other such ranges have been unmapped. Pages whose faults may have been
 * lost go to `lost`.
 */
void space_recover(struct space *space, const GArray *block_ranges, bool complete, const struct stack *lost);

/* mremap has succeeded. The pages that it kept stay with the lines that they had. */
void space_remap(struct space *space, struct range from, struct range to, uint64_t time_ns);

/* To be called just before the process is read, unless no event is taken in until that is applied. */
void space_begin_survey(struct space *space);

/* Private pages' origins by frame, through which processes in one survey find that they share a page. */
GHashTable *survey_frames_new(void);

/* Parents come before their children. In the baseline, every page is old. */
void space_apply_survey(struct space *space, const struct residency *found, GHashTable *frames,
                        bool is_baseline);

/* The stacks that have touched its pages. */
void space_mark(const struct space *space, struct marks *marks);
