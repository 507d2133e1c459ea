/*
 * The steps of a page poll that need the collect lock. A page poll reads which pages each process has in
 * memory, and compares the profile with that total. capture/page_poller decides when to poll, and does the
 * slow reading between page_poll_begin() and page_poll_apply(), while events are still being handled.
 *
 * These functions take the collect lock themselves. They are for the main thread, except where noted.
 */
#pragma once

#include "collect/collector.h"
#include "collect/tracking/block_check.h"
#include "malloc/glibc_heap.h"
#include "proc/pagemap.h"

struct polled_process {
    /* page_poll_begin() sets these. */
    struct image *image; /* a reference; use only its process */
    struct main_arena main_arena;
    uint32_t pool_bytes;     /* 0 if its pymalloc pools are not followed */
    struct range shim_state; /* empty without --inject */
    GArray
        *block_checks; /* NULL unless its tracking is paused; the caller passes it to block_checks_read() */

    /* The caller sets these. */
    struct residency *found; /* the poll owns it; NULL if the process could not be read */
    bool has_all_chunks;
    uint64_t resident_bytes, cpu_ns;
    uint64_t moved_bytes; /* how much its RSS changed during the reading */
};

struct page_poll {
    struct collector *collector;
    GArray *processes; /* of struct polled_process, oldest first */
    struct page_poll_request request;
    gint64 started_us;
    uint64_t changes;   /* job_status.changes at the start */
    bool began_settled; /* no process was exiting at the start */
};

/*
 * Returns a new poll of the running processes, which the caller must free. `timeout_us` is how long a reader
 * may wait for a process that is about to run out of memory. Returns NULL while the results are frozen or an
 * OOM kill is unreported, because the total must then keep matching the processes that have ended.
 */
struct page_poll *page_poll_begin(struct collector *collector, gint64 timeout_us);
void page_poll_free(struct page_poll *poll);
DEFINE_SCOPED(page_poll)

/* Call it just before reading a process, so that later faults are told from earlier ones. Any thread may. */
void page_poll_begin_process(const struct page_poll *poll, const struct polled_process *polled);

/* Applies the first poll, whose pages count as older than the attach. Call it before collector_start(). */
void page_poll_apply_baseline(const struct page_poll *poll);

enum page_poll_outcome {
    PAGE_POLL_APPLIED,
    PAGE_POLL_UNSETTLED,   /* it was applied, but processes started or ended meanwhile */
    PAGE_POLL_EVENTS_LOST, /* it was dropped, because events were lost meanwhile */
    PAGE_POLL_FROZEN,      /* it was dropped, for a reason for which page_poll_begin() returns NULL */
};

/* Applies a later poll. With `accepts_losses`, the outcome is never PAGE_POLL_EVENTS_LOST. */
enum page_poll_outcome page_poll_apply(const struct page_poll *poll, bool accepts_losses);

/* Returns the sum of the running processes' RSS in bytes. It is much quicker than a poll. */
uint64_t page_poll_total_rss(struct collector *collector);
