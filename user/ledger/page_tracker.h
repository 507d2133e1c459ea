/* The sampled pages of one process, kept up to date from faults, unmappings and surveys. */
#pragma once

#include "base/residency.h"
#include "ledger/fills.h"
#include "ledger/live_allocs.h"

struct sampled_pages;
struct page_tracker;

/* One page in 2^level is followed. Pages that came with no fault to show for it go to `no_fault_seen`. */
struct sampled_pages *sampled_pages_new(struct ledger *ledger, const struct stack *no_fault_seen,
                                        uint32_t level);
/* After its spaces. */
void sampled_pages_free(struct sampled_pages *table);
DEFINE_SCOPED(sampled_pages)

uint32_t sampled_pages_level(const struct sampled_pages *table);
uint64_t sampled_pages_records(const struct sampled_pages *table);
uint64_t sampled_pages_samples(const struct sampled_pages *table);

/* Raises the level by one: half of the pages are forgotten, and the rest count double. */
void sampled_pages_downsample(struct sampled_pages *table);

/* Borrows all four. */
struct page_tracker *page_tracker_new(struct sampled_pages *table, struct ledger_owner *owner,
                                      struct live_allocs *blocks, struct live_allocs *pools);
/* Releases all that it was charged. */
void page_tracker_free(struct page_tracker *tracker);

/* For a space that is new and empty. */
void page_tracker_inherit(struct page_tracker *tracker, struct page_tracker *parent, uint64_t forked_ns);

/* While it is not, the growth of its heap is KIND_UNTRACKED_HEAP. */
void page_tracker_set_heap_tracked(struct page_tracker *tracker, bool is_heap_tracked);

/* From now on its blocks include small objects. */
void page_tracker_sample_objects(struct page_tracker *tracker);

struct fault {
    uint64_t address, time_ns;
    const struct stack *stack; /* NULL if none was taken */
    bool is_write, was_present;
};

void page_tracker_fault(struct page_tracker *tracker, struct fault fault);

/* A system call is adding pages. `is_new_mapping` says that all earlier fills of that range are over. */
void page_tracker_fill(struct page_tracker *tracker, struct fill fill, bool is_new_mapping);

/* Sampled blocks stand for the pages in this range, until it is unmapped. */
void page_tracker_add_block_pages(struct page_tracker *tracker, struct range range);
void page_tracker_give_back(struct page_tracker *tracker, struct range range, bool is_unmapped);

bool page_tracker_has_block_pages(const struct page_tracker *tracker);

/*
 * After events were lost. `block_ranges`, in any order, are what page_tracker_add_block_pages should have
 * been given; if they are `complete`, all other such ranges have been unmapped. Pages whose faults may have
 * been lost go to `lost`.
 */
void page_tracker_recover(struct page_tracker *tracker, const GArray *block_ranges, bool complete,
                          const struct stack *lost);

/* mremap has succeeded. The pages that it kept stay with the lines that they had. */
void page_tracker_remap(struct page_tracker *tracker, struct range from, struct range to, uint64_t time_ns);

/* To be called just before the process is read, unless no event is taken in until that is applied. */
void page_tracker_begin_page_poll(struct page_tracker *tracker);

/* Private pages' origins by frame, through which processes in one survey find that they share a page. */
GHashTable *page_poll_frames_new(void);

/* Parents come before their children. In the baseline, every page is old. */
void page_tracker_apply_page_poll(struct page_tracker *tracker, const struct residency *found,
                                  GHashTable *frames, bool is_baseline);

/* The stacks that have touched its pages. */
void page_tracker_mark(const struct page_tracker *tracker, struct marks *marks);
