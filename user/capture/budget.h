/*
 * Applies --max-slowdown: it measures the overhead, asks the governor, and has the collector pause and resume
 * allocation tracking. All processes of a burst start and end it together, because ranks that run in lockstep
 * wait for the slowest. Only the main thread calls these functions.
 */
#pragma once

#include "capture/overhead.h"

struct budget;

/*
 * Never returns NULL. `max_slowdown` is a ratio, or 0 to track all the time. It takes the timer, and the
 * other objects must outlive the result.
 */
struct budget *budget_new(double max_slowdown, struct bpf_handle *bpf, struct collector *collector,
                          struct probe_timer *timer, struct message_queue *messages);
void budget_free(struct budget *budget);

/* Does the work that is due. Call it several times a second, from the start of the recording. */
void budget_check(struct budget *budget, bool has_tmpfs_growth);

/* Returns whether a burst is under way. It ends late if the main thread is busy. */
bool budget_is_in_burst(const struct budget *budget);

/*
 * Returns whether the main thread may be busy for this long. If not, costly tracking would stay on past its
 * end, and no burst could be made until that time had been paid back.
 */
bool budget_allows_delay(const struct budget *budget, double seconds);

struct slowdown budget_slowdown(const struct budget *budget);

/* Sets the fields of `run` that tell of the slowdown and the pauses. */
void budget_describe(const struct budget *budget, struct run_info *run);
