/*
 * Tracks the sampled pages of each process in a job.
 *
 * A page fault does not prove that a page became resident, and pages can leave without any event. So events
 * only say which stack touched an address, and a page poll, which reads the page tables, says which pages
 * exist. page_attribution.h then charges the pages to stacks.
 *
 * Not thread-safe: the caller holds the collect lock. Times are on the monotonic clock. Stacks are borrowed,
 * and must be marked with page_tracker_mark() before their table is swept.
 */
#pragma once

#include "base/residency.h"
#include "ledger/fills.h"
#include "ledger/heap_estimate.h"

/* The sampled pages of the whole job. */
struct sampled_pages;

/* The sampled pages of one process, between two execs. */
struct page_tracker;

/*
 * Returns an empty table that samples one page in 2^level. The caller frees it with sampled_pages_free().
 * Pages that no event explains are charged to the stack `no_fault_seen`. That stack and the ledger must
 * outlive the table.
 */
struct sampled_pages *sampled_pages_new(struct ledger *ledger, const struct stack *no_fault_seen,
                                        uint32_t level);

/* Frees the table. All of its trackers must have been freed. NULL is allowed. */
void sampled_pages_free(struct sampled_pages *table);
DEFINE_SCOPED(sampled_pages)

/* From now on, pages that no event explains are charged to this stack, which must outlive the table. */
void sampled_pages_miss_faults(struct sampled_pages *table, const struct stack *stack);

/* Returns the current level: one page in 2^level is sampled. */
uint32_t sampled_pages_level(const struct sampled_pages *table);

/* Returns the number of page records in memory. A shared page has one in each process. */
uint64_t sampled_pages_records(const struct sampled_pages *table);

/* Returns the number of sampled pages that have ever been charged as newly allocated. */
uint64_t sampled_pages_samples(const struct sampled_pages *table);

/* Raises the level by one: about half of the records are dropped, and the others count double. */
void sampled_pages_downsample(struct sampled_pages *table);

/*
 * Adds a process to the table. The caller frees the tracker with page_tracker_free(), and all four arguments
 * must outlive it. `blocks` and `pools` are the process's sampled allocations.
 */
struct page_tracker *page_tracker_new(struct sampled_pages *table, struct ledger_owner *owner,
                                      struct live_allocs *blocks, struct live_allocs *pools);

/* Releases the process's pages from the ledger, and frees the tracker. NULL is allowed. */
void page_tracker_free(struct page_tracker *tracker);

/*
 * Gives a forked child its parent's private pages. `tracker` must be new and empty. Either tracker may be
 * freed first.
 */
void page_tracker_inherit(struct page_tracker *tracker, struct page_tracker *parent, uint64_t forked_ns);

/* Says that the process's allocators can be probed. Until then its heap's growth is KIND_UNTRACKED_HEAP. */
void page_tracker_track_heap(struct page_tracker *tracker);

/* The tracker owns these two results. The second is the range set from page_tracker_add_block_pages(). */
struct heap_estimate *page_tracker_estimate(const struct page_tracker *tracker);
const GArray *page_tracker_block_pages(const struct page_tracker *tracker);

/* Says that the process's blocks include small Python objects from here on, as they do with the shim. */
void page_tracker_sample_objects(struct page_tracker *tracker);

/* A page fault that BPF has reported. */
struct fault {
    uint64_t address, time_ns;
    const struct stack *stack;  /* NULL if BPF did not walk the stack */
    bool is_write, was_present; /* `was_present` means that the page was mapped, as in copy-on-write */
};

/* Records which stack touched a page. The page is not charged until a poll finds it resident. */
void page_tracker_fault(struct page_tracker *tracker, struct fault fault);

/*
 * Records a system call that adds pages without faults; see fills.h. If `is_new_mapping` is set, the call is
 * creating the mapping, so it replaces all earlier fills of that range.
 */
void page_tracker_fill(struct page_tracker *tracker, struct fill fill, bool is_new_mapping);

/*
 * Says that the sampled blocks account for the pages in this range until it is unmapped, so that those pages
 * are not charged a second time.
 */
void page_tracker_add_block_pages(struct page_tracker *tracker, struct range range);

/*
 * Releases the pages in a range that the process passed to munmap (`is_unmapped`) or madvise. A range that is
 * empty or does not start on a page boundary is ignored, because the system call does nothing with it.
 */
void page_tracker_release_range(struct page_tracker *tracker, struct range range, bool is_unmapped);

/* Returns whether any range from page_tracker_add_block_pages() is still mapped. */
bool page_tracker_has_block_pages(const struct page_tracker *tracker);

/*
 * Repairs the tracker after events were lost. `block_ranges` is an array of struct range, in any order, that
 * page_tracker_add_block_pages() should have been given. If it is `complete`, all other such ranges are
 * treated as unmapped. Until the next poll has been applied, new pages that no event explains are charged to
 * the stack `lost`.
 */
void page_tracker_recover(struct page_tracker *tracker, const GArray *block_ranges, bool complete,
                          const struct stack *lost);

/* Records a successful mremap. The pages that it kept stay charged to the same stacks. */
void page_tracker_remap(struct page_tracker *tracker, struct range from, struct range to, uint64_t time_ns);

/*
 * Starts to remember the ranges that the process releases, so that a poll cannot bring back pages that went
 * after it saw them. Call it just before reading the process's page tables. It is not needed if no event is
 * handled between that read and page_tracker_apply_page_poll().
 */
void page_tracker_begin_page_poll(struct page_tracker *tracker);

/*
 * Returns an empty table in which the processes of one poll find the private pages that they share, by page
 * frame. The caller owns it, and must not use it for another poll.
 */
GHashTable *page_poll_frames_new(void);

/*
 * Updates the process's records to match the pages that a poll has found. Apply parents before their
 * children, with the same `frames`. `is_baseline` marks the poll at the attach, whose pages all count as
 * memory from before the attach. The tracker keeps a reference to `found->free_chunks`.
 */
void page_tracker_apply_page_poll(struct page_tracker *tracker, const struct residency *found,
                                  GHashTable *frames, bool is_baseline);

/* Marks the stacks that have touched the process's pages, so that the next sweep keeps them. */
void page_tracker_mark(const struct page_tracker *tracker, struct marks *marks);
