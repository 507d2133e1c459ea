/* Reads which pages the job has, and sets the profile against the kernel's own figure. For the main thread.
 */
#pragma once

#include "collect/event_thread.h"

struct page_poller;

/* Borrows all. */
struct page_poller *page_poller_new(struct event_thread *events, struct job *job,
                                    const struct job_context *context, bool is_continuous);
void page_poller_free(struct page_poller *page_poller);

/* What is there now is older than the attach. To be called before any event is taken in. It fails if the job
 * stays at a limit on memory. */
bool page_poller_take_baseline(struct page_poller *page_poller, GError **error);

enum page_poll_need {
    PAGE_POLL_ROUTINE,  /* only if surveys stay a small part of the time */
    PAGE_POLL_INTERVAL, /* for a snapshot that others will follow: if they stay a modest part */
    PAGE_POLL_NOW,
};

void page_poller_poll(struct page_poller *page_poller, enum page_poll_need need);

/* The kernel's figure at the attach. */
uint64_t page_poller_baseline_bytes(const struct page_poller *page_poller);

/* As of the last survey, with its age at this time. */
struct growth_breakdown page_poller_breakdown(const struct page_poller *page_poller, gint64 now_us);
