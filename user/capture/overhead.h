/* Estimates how much the probes slow each process, and takes them out of one that pays too much for too long.
 */
#pragma once

#include "capture/page_poller.h"

#define GUARD_PATIENCE_SECONDS 30

struct guard_settings {
    double limit; /* 0 for none */
    bool only_warns;
};

struct guard;

/* Borrows all. For the main thread. */
struct guard *guard_new(struct guard_settings settings, struct drain *drain, struct job *job,
                        struct surveyor *surveyor, const struct member_tools *tools);
void guard_free(struct guard *guard);

/* To be called every second or so. */
void guard_check(struct guard *guard, double watched_seconds);

struct slowdown {
    double now;     /* of the process that paid most since the last check; 0 before there is an estimate */
    double overall; /* of the one that has paid most in all, while it was probed */
    pid_t overall_pid;
    unsigned trips;
    double first_trip_seconds;
};

struct slowdown guard_slowdown(const struct guard *guard);
