/*
 * Decides when to poll the job's pages, and does the reading: each process's page tables, glibc's free lists
 * and the headers of pymalloc's pools. collect/polls/page_poll.h applies the result. Only the main thread
 * calls it.
 */
#pragma once

#include "collect/collector.h"

struct page_poller;

/* Never returns NULL. The collector must outlive the poller. */
struct page_poller *page_poller_new(struct collector *collector, bool is_continuous);
void page_poller_free(struct page_poller *page_poller);

/*
 * Takes the first poll, whose pages count as older than the attach. Call it before collector_start(). Returns
 * false and sets `error` if the job stays so near a memory limit that reading it is not safe.
 */
bool page_poller_take_baseline(struct page_poller *page_poller, GError **error);

enum page_poll_need {
    PAGE_POLL_ROUTINE,  /* poll only if polls take a small share of the time */
    PAGE_POLL_INTERVAL, /* for a snapshot that others will follow: poll if they take at most a fifth */
    PAGE_POLL_NOW,
};

/* Polls the pages if the need calls for it. If a poll cannot be finished, the last one stays in force. */
void page_poller_poll(struct page_poller *page_poller, enum page_poll_need need);

/* Returns how long the last poll took. */
double page_poller_seconds(const struct page_poller *page_poller);

/* Returns whether the job has used the CPU again and again between the polls, however briefly. */
bool page_poller_saw_job_run(const struct page_poller *page_poller);
