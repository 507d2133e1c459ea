#include "ledger/heap_estimate.h"

#include <math.h>

#include "base/log.h"
#include "ledger/heap_level.h"
#include "ledger/survivors.h"

/* After a long time of tracking, this much of its end serves as the burst. */
#define WINDOW_SECONDS_MAX 15.0
/* The level shows growth about this late. */
#define LEVEL_LAG_SECONDS 10.0
/* Survivors can gain this many times faster than the burst predicts. */
#define RATE_FACTOR_MAX 1.5
/* Survivors only replace other blocks if the heap stays level for this long, while they predict this many
 * thresholds. */
#define PLATEAU_SECONDS_MIN 20.0
#define PLATEAU_THRESHOLDS 2
/* A burst that missed the growth is forgotten after this long without any. */
#define MISS_SECONDS 300

/* What the last burst found. Its survivors are marked in the sets of samples. */
struct burst {
    double ended_seconds, slowdown;
    double sampled_seconds; /* the survivors stand for the gain of this much of the burst */
    double from_seconds;    /* when the growth that it explains began */
    double base_bytes;      /* the level of the heap before that growth */
    double settled_bytes;   /* the survivors' share at its end; the next burst may overrule any more */
    bool is_current;        /* the heap has kept growing since, so the survivors get that growth too */
    bool is_compared;       /* its survivors have been compared with the growth after it */
    bool is_steady;         /* the heap has since stayed level for too long for its survivors to be growth */
    bool has_missed;        /* most of the growth was left without a line */
};

struct heap_estimate {
    struct live_allocs *sets[2];
    struct heap_level level;
    enum {
        PHASE_TRACKED,
        PHASE_PAUSED,
        PHASE_BURST,
    } phase;
    bool has_gaps;
    double resumed_seconds, tracked_seconds;
    struct burst burst;
    double survivor_bytes, shared_bytes; /* the weight of the survivors, and the growth that they have got */
    double flat_seconds;                 /* the last time at which the heap had not grown since the burst */
    struct heap_reading plateau;         /* the level has stayed near this since then */
    double lineless_bytes;               /* growth that the bursts have given up on */
};

struct heap_estimate *heap_estimate_new(struct live_allocs *blocks, struct live_allocs *pools,
                                        uint64_t now_ns)
{
    struct heap_estimate estimate = {{blocks, pools}, .resumed_seconds = (double)now_ns / 1e9};
    return g_memdup2(&estimate, sizeof(estimate));
}

void heap_estimate_free(struct heap_estimate *estimate)
{
    g_free(estimate);
}

bool heap_estimate_has_gaps(const struct heap_estimate *estimate)
{
    return estimate->has_gaps;
}

double heap_estimate_threshold(const struct heap_estimate *estimate)
{
    return heap_level_threshold(&estimate->level);
}

double heap_estimate_rate(const struct heap_estimate *estimate)
{
    const struct heap_level *level = &estimate->level;
    return level->rise_bytes > heap_level_threshold(level) ? level->bytes_per_second : 0;
}

/* Returns the growth that the last burst's survivors do not stand for by themselves. */
static double unsampled_growth(const struct heap_estimate *estimate)
{
    return estimate->level.bytes - estimate->burst.base_bytes - estimate->survivor_bytes;
}

static double growth_since_burst(const struct heap_estimate *estimate)
{
    return unsampled_growth(estimate) - fmin(estimate->shared_bytes, estimate->burst.settled_bytes);
}

/* Returns what survivors of this weight would gain until `seconds`, in a job that the probes do not slow. */
static double predicted_bytes(const struct burst *burst, double weight, double seconds)
{
    return weight / fmax(burst->sampled_seconds, 1e-3) * burst->slowdown *
           (seconds - burst->from_seconds + LEVEL_LAG_SECONDS);
}

static double most_bytes(const struct burst *burst, struct amount weight, double seconds)
{
    return predicted_bytes(burst, RATE_FACTOR_MAX * ((double)weight.bytes + 2 * sqrt(weight.variance)),
                           seconds);
}

/* Whatever exceeds the prediction may be the growth of other lines, so it counts as error. */
static void share(struct heap_estimate *estimate, const GArray *survivors, double bytes, double seconds)
{
    double excess = bytes - predicted_bytes(&estimate->burst, estimate->survivor_bytes, seconds);
    survivors_share(survivors, bytes, hypot(estimate->level.error_bytes, fmax(excess, 0)));
    estimate->shared_bytes = bytes;
}

/* A queue or a cache has survivors in every burst. A time in which the heap is level shows that up. */
static void look_for_plateau(struct heap_estimate *estimate, const GArray *survivors, double seconds)
{
    struct burst *burst = &estimate->burst;
    double threshold = heap_level_threshold(&estimate->level);
    if (fabs(estimate->level.bytes - estimate->plateau.bytes) > threshold)
        estimate->plateau = (struct heap_reading){seconds, estimate->level.bytes};
    double length = seconds - estimate->plateau.seconds, since = seconds - burst->ended_seconds;
    /* Beside a slower leak there is no plateau, but such a stack still gains far faster than the heap. */
    if (!burst->is_compared && since >= PLATEAU_SECONDS_MIN) {
        burst->is_compared = true;
        survivors_note_as_steady(survivors, burst->sampled_seconds,
                                 PLATEAU_THRESHOLDS * (fmax(growth_since_burst(estimate), 0) + threshold) /
                                     since);
    }
    if (burst->is_steady || length < PLATEAU_SECONDS_MIN ||
        estimate->survivor_bytes * length <= PLATEAU_THRESHOLDS * threshold * burst->sampled_seconds)
        return;
    burst->is_steady = true;
    burst->is_current = false;
    burst->settled_bytes = estimate->shared_bytes;
    survivors_note_as_steady(survivors, burst->sampled_seconds, 0);
}

void heap_estimate_update(struct heap_estimate *estimate, uint64_t polled_ns, int64_t used_bytes)
{
    double seconds = (double)polled_ns / 1e9;
    if (!estimate->level.count)
        estimate->burst.base_bytes += (double)used_bytes;
    if (estimate->phase != PHASE_BURST)
        heap_level_add(&estimate->level, (struct heap_reading){seconds, (double)used_bytes});
    if (estimate->phase != PHASE_PAUSED)
        return;
    struct burst *burst = &estimate->burst;
    g_autoptr(GArray) survivors = survivors_list(estimate->sets);
    struct amount weight = survivors_weight(survivors);
    estimate->survivor_bytes = (double)weight.bytes;
    double threshold = heap_level_threshold(&estimate->level);
    if (unsampled_growth(estimate) < -threshold) {
        double fall = -unsampled_growth(estimate) - estimate->level.error_bytes;
        burst->base_bytes -= fall;
        estimate->lineless_bytes = fmax(estimate->lineless_bytes - fall, 0);
    }

    double bytes = CLAMP(unsampled_growth(estimate), 0, most_bytes(burst, weight, seconds));
    share(estimate, survivors, burst->is_current ? bytes : fmin(bytes, burst->settled_bytes), seconds);
    look_for_plateau(estimate, survivors, seconds);
    if (growth_since_burst(estimate) < threshold / 2)
        estimate->flat_seconds = seconds;
    if (seconds - burst->ended_seconds > MISS_SECONDS && estimate->flat_seconds == seconds)
        burst->has_missed = false;
}

/* The samples have accounted for all growth so far, except for that of the last moments. */
static void end_tracking(struct heap_estimate *estimate, struct burst burst, struct survivor_choice choice)
{
    g_autoptr(GArray) survivors = survivors_list(estimate->sets);
    estimate->survivor_bytes = (double)survivors_weight(survivors).bytes;
    burst.from_seconds = burst.ended_seconds - choice.missed_seconds;
    burst.is_current = survivors->len && heap_estimate_rate(estimate) > 0;
    burst.settled_bytes =
        burst.is_current ? estimate->survivor_bytes * choice.missed_seconds / choice.seconds : 0;
    burst.base_bytes = estimate->level.bytes - estimate->survivor_bytes - burst.settled_bytes;
    estimate->burst = burst;
    share(estimate, survivors, burst.settled_bytes, burst.ended_seconds);
}

/*
 * The growth since the previous burst goes to the new survivors. What is too much for them stays with the
 * earlier survivors, as far as those had got it.
 */
static void end_burst(struct heap_estimate *estimate, struct burst burst, const GArray *earlier)
{
    g_autoptr(GArray) survivors = survivors_list(estimate->sets);
    struct amount weight = survivors_weight(survivors);
    double growth = growth_since_burst(estimate), threshold = heap_level_threshold(&estimate->level);
    double settled = fmin(estimate->shared_bytes, estimate->burst.settled_bytes);
    double rest = growth - (double)weight.bytes;
    burst.from_seconds = estimate->flat_seconds;
    double most = most_bytes(&burst, weight, burst.ended_seconds),
           unsettled = estimate->shared_bytes - settled;
    burst.has_missed = rest - most - unsettled > fmax(growth, threshold) / 2;
    /* Where most of the growth came from elsewhere, the survivors get only what they were seen to gain. */
    if (burst.has_missed) {
        most = predicted_bytes(&burst, (double)weight.bytes, burst.ended_seconds) / burst.slowdown;
        unsettled = 0;
    }
    burst.settled_bytes = CLAMP(rest, 0, most);
    rest -= burst.settled_bytes;
    double returned = CLAMP(rest, 0, unsettled);
    double lineless = rest - returned > threshold / 2 ? rest - returned : 0;
    burst.base_bytes = estimate->burst.base_bytes + estimate->survivor_bytes + settled + returned + lineless;
    burst.is_current = growth > threshold / 2 && !burst.has_missed;
    log_debug("a burst had %u survivors of %.0f bytes; of %.0f bytes of growth, %.0f have no line",
              survivors->len, (double)weight.bytes, growth, lineless);

    share(estimate, earlier, settled + returned, burst.ended_seconds);
    estimate->burst = burst;
    estimate->survivor_bytes = (double)weight.bytes;
    share(estimate, survivors, burst.settled_bytes, burst.ended_seconds);
    estimate->lineless_bytes += lineless;
}

uint64_t heap_estimate_pause(struct heap_estimate *estimate, uint64_t now_ns, double slowdown,
                             const GArray *own_mappings)
{
    if (estimate->phase == PHASE_PAUSED)
        return 0;
    double now = (double)now_ns / 1e9, length = now - estimate->resumed_seconds;
    bool is_burst = estimate->phase == PHASE_BURST;
    estimate->tracked_seconds += length;
    /* survivors_choose() drops no sample that is already carried, so this list stays valid. */
    g_autoptr(GArray) earlier = survivors_list(estimate->sets);
    for (guint i = 0; i < earlier->len; i++)
        g_array_index(earlier, struct survivor, i).alloc->is_survivor = false;
    struct survivor_choice choice = survivors_choose(
        estimate->sets, (struct survivor_rules){now_ns, is_burst ? length : fmin(length, WINDOW_SECONDS_MAX),
                                                estimate->tracked_seconds, is_burst,
                                                is_burst ? heap_estimate_rate(estimate) : 0,
                                                fmax(slowdown, 1), own_mappings});
    struct burst burst = {now, fmax(slowdown, 1), .sampled_seconds = choice.seconds};
    if (is_burst)
        end_burst(estimate, burst, earlier);
    else
        end_tracking(estimate, burst, choice);
    estimate->flat_seconds = now;
    estimate->plateau = (struct heap_reading){now, estimate->level.bytes};
    estimate->phase = PHASE_PAUSED;
    estimate->has_gaps = true;
    return is_burst ? (uint64_t)(estimate->burst.from_seconds * 1e9) : 0;
}

static double pending_bytes(const struct heap_estimate *estimate)
{
    double bytes = unsampled_growth(estimate) - estimate->shared_bytes;
    return estimate->phase != PHASE_TRACKED && bytes > heap_level_threshold(&estimate->level) ? bytes : 0;
}

void heap_estimate_resume(struct heap_estimate *estimate, uint64_t now_ns, bool is_burst)
{
    if (!is_burst)
        estimate->lineless_bytes += pending_bytes(estimate);
    estimate->phase = is_burst ? PHASE_BURST : PHASE_TRACKED;
    estimate->resumed_seconds = (double)now_ns / 1e9;
}

int64_t heap_estimate_unexplained(const struct heap_estimate *estimate)
{
    double lost_again = estimate->phase == PHASE_TRACKED ? 0 : fmax(-unsampled_growth(estimate), 0);
    double bytes = estimate->lineless_bytes + pending_bytes(estimate) - lost_again;
    return bytes > heap_level_threshold(&estimate->level) ? llround(bytes) : 0;
}

void heap_estimate_limit_unexplained(struct heap_estimate *estimate, int64_t unsampled_bytes)
{
    double most = (double)unsampled_bytes + heap_level_threshold(&estimate->level);
    estimate->lineless_bytes = CLAMP(most, 0, estimate->lineless_bytes);
}

enum heap_growth heap_estimate_growth(const struct heap_estimate *estimate, double *bytes)
{
    *bytes = estimate->phase == PHASE_PAUSED ? growth_since_burst(estimate) : 0;
    if (*bytes <= heap_level_threshold(&estimate->level))
        return GROWTH_NONE;
    return estimate->burst.has_missed ? GROWTH_MISSED
           : pending_bytes(estimate)  ? GROWTH_NEW
                                      : GROWTH_EXPLAINED;
}
