#include "capture/governor.h"

#include <math.h>

/*
 * The share of the budget that tracking may use. The rest is for tracing page faults, and for the error of
 * the estimate, which is low for probes that are hit with cold caches.
 */
#define TRACKING_SHARE 0.6
/* The probes that stay in during a pause spend credit too, but cannot leave less than this share of it. */
#define SAVING_SHARE_MIN 0.25

/* Amounts of credit are given as the time that it takes to save them. */
#define SAVED_SECONDS_MAX 60.0
#define MISSES_MAX 2
static const double saved_seconds_for[] = {[GROWTH_NEW] = 20, [GROWTH_EXPLAINED] = 40};

/* The probes are out about this long after a pause was asked for, and their cost is in after the second. */
#define STOPPING_SECONDS 0.45
#define SETTLING_SECONDS 2.0
/* The cost of continuous tracking is averaged over about this long. */
#define RECENT_SECONDS 15
#define BURST_SECONDS_MAX 10.0
#define TRIAL_PERIOD_SECONDS 300.0
#define TRIAL_SECONDS 3.0
/* A burst fits if it costs less than this share of what continuous tracking may. */
#define FITTING_SHARE 0.8

struct governor governor_start(double max_slowdown)
{
    return (struct governor){.budget = 1 - 1 / max_slowdown};
}

static double saving_rate(const struct governor *governor)
{
    return TRACKING_SHARE * governor->budget;
}

static void change_to(struct governor *governor, enum tracking tracking)
{
    governor->tracking = tracking;
    governor->phase_seconds = 0;
}

static void earn(struct governor *governor, double seconds, double saved_seconds_max)
{
    double most = fmax(saved_seconds_max * saving_rate(governor), governor->credit_seconds);
    double least = governor->seconds <= EXACT_SECONDS + SETTLING_SECONDS ? 0 : -INFINITY;
    governor->credit_seconds = CLAMP(governor->credit_seconds + seconds, least, most);
}

static void step_on(struct governor *governor, struct governor_input input)
{
    earn(governor, (saving_rate(governor) - input.lost_share) * input.seconds, SAVED_SECONDS_MAX);
    double kept_share = exp(-input.seconds / RECENT_SECONDS);
    governor->tracked_seconds = kept_share * governor->tracked_seconds + input.seconds;
    governor->lost_seconds = kept_share * governor->lost_seconds + input.lost_share * input.seconds;
    if (governor->seconds >= EXACT_SECONDS && governor->credit_seconds <= 0)
        change_to(governor, TRACKING_PAUSED);
}

static void step_paused(struct governor *governor, struct governor_input input)
{
    /* Steps that are longer than a burst hide a leak, so a miss calls for a longer one. */
    double saved_seconds = input.growth == GROWTH_MISSED ? ldexp(SAVED_SECONDS_MAX, (int)governor->misses)
                                                         : saved_seconds_for[input.growth];
    double rate = saving_rate(governor) - input.lost_share;
    bool has_settled = governor->phase_seconds > SETTLING_SECONDS && !input.is_tracked;
    earn(governor,
         (has_settled ? fmax(rate, SAVING_SHARE_MIN * saving_rate(governor)) : rate) * input.seconds,
         fmax(saved_seconds, SAVED_SECONDS_MAX));
    if (governor->has_fitted && !input.is_tracked) {
        governor->has_fitted = false;
        change_to(governor, TRACKING_ON);
        return;
    }
    governor->is_trial = input.growth == GROWTH_NONE;
    if (governor->is_trial)
        saved_seconds = governor->phase_seconds >= TRIAL_PERIOD_SECONDS ? SAVED_SECONDS_MAX : INFINITY;
    if (!has_settled || governor->credit_seconds < saved_seconds * saving_rate(governor))
        return;
    governor->misses = input.growth == GROWTH_MISSED ? MIN(governor->misses + 1, MISSES_MAX) : 0;
    governor->tracked_seconds = governor->lost_seconds = 0;
    change_to(governor, TRACKING_BURST);
}

/*
 * A burst samples densely and starts with cold caches, and the estimate misses much of that: one of 1.17 was
 * measured as 1.39. So a burst is charged as if its slowdown were squared.
 */
static void step_burst(struct governor *governor, struct governor_input input)
{
    double charged_share = 1 - pow(1 - input.lost_share, 2);
    earn(governor, (saving_rate(governor) - charged_share) * input.seconds, SAVED_SECONDS_MAX);
    governor->tracked_seconds += input.is_tracked ? input.seconds : 0;
    governor->lost_seconds += input.is_tracked ? input.lost_share * input.seconds : 0;
    bool fits = governor->lost_seconds <= FITTING_SHARE * saving_rate(governor) * governor->tracked_seconds;
    double longest = governor->is_trial ? TRIAL_SECONDS : ldexp(BURST_SECONDS_MAX, (int)governor->misses);
    if (governor->credit_seconds > STOPPING_SECONDS * charged_share && governor->phase_seconds < longest &&
        (fits || !governor->is_trial))
        return;
    governor->has_fitted = fits && input.tracks_all_busy && governor->tracked_seconds >= longest / 2;
    change_to(governor, TRACKING_PAUSED);
}

void governor_step(struct governor *governor, struct governor_input input)
{
    governor->seconds += input.seconds;
    governor->phase_seconds += input.seconds;
    switch (governor->tracking) {
    case TRACKING_ON:
        step_on(governor, input);
        break;
    case TRACKING_PAUSED:
        step_paused(governor, input);
        break;
    case TRACKING_BURST:
        step_burst(governor, input);
        break;
    }
}

double governor_burst_slowdown(const struct governor *governor)
{
    double tracked = governor->tracked_seconds;
    return tracked > governor->lost_seconds ? tracked / (tracked - governor->lost_seconds) : 1;
}

bool governor_needs_heap_level(const struct governor *governor)
{
    if (governor->tracking != TRACKING_ON)
        return governor->tracking == TRACKING_PAUSED;
    return governor->lost_seconds > saving_rate(governor) * governor->tracked_seconds;
}
