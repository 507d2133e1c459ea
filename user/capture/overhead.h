/* Estimates how much the probes slow each process, and takes them out of one that pays too much for too long.
 */
#pragma once

#include "capture/page_poller.h"

#define OVERHEAD_TIMEOUT_SECONDS 30

struct overhead_settings {
    double limit; /* 0 for none */
    bool only_warns;
};

struct overhead;

/* Borrows all. For the main thread. */
struct overhead *overhead_new(struct overhead_settings settings, struct event_thread *events, struct job *job,
                              struct page_poller *page_poller, const struct job_context *context);
void overhead_free(struct overhead *overhead);

/* To be called every second or so. */
void overhead_check(struct overhead *overhead, double watched_seconds);

struct slowdown {
    double now;     /* of the process that paid most since the last check; 0 before there is an estimate */
    double overall; /* of the one that has paid most in all, while it was probed */
    pid_t overall_pid;
    unsigned stops;
    double first_stop_seconds;
};

struct slowdown overhead_slowdown(const struct overhead *overhead);
