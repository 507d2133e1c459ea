/*
 * Limits the share of time that a recurring piece of work takes. After each run, the work must stay idle for
 * a multiple of the time that the run took, so a larger job is polled less often and the cost stays the same.
 *
 * All times are on g_get_monotonic_time()'s clock. A struct duty_cycle has no lock of its own.
 */
#pragma once

#include <stdbool.h>

#include <glib.h>

/* The last run of the work. All zeros means that it has never run, and so is due. */
struct duty_cycle {
    gint64 ended_us; /* when the run ended */
    gint64 work_us;  /* how long it took */
};

/* How long the work must stay idle after a run. */
struct duty_limit {
    unsigned idle_ratio; /* the idle time after a run, as a multiple of the run's length */
    gint64 idle_us_min;
    gint64 idle_us_max; /* 0 for no bound */
};

/* Returns the record of a run that began at `started_us` and has just ended. */
static inline struct duty_cycle duty_cycle_since(gint64 started_us)
{
    gint64 now_us = g_get_monotonic_time();
    return (struct duty_cycle){now_us, now_us - started_us};
}

/* Returns the earliest time at which the limit allows the next run. */
static inline gint64 duty_cycle_due_us(struct duty_cycle last, struct duty_limit limit)
{
    if (!last.ended_us)
        return 0;
    gint64 idle_us = MAX(limit.idle_ratio * last.work_us, limit.idle_us_min);
    return last.ended_us + (limit.idle_us_max ? MIN(idle_us, limit.idle_us_max) : idle_us);
}

/* Returns whether the limit allows a run at this moment. */
static inline bool duty_cycle_is_due(struct duty_cycle last, struct duty_limit limit)
{
    return g_get_monotonic_time() >= duty_cycle_due_us(last, limit);
}
