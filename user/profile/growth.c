#include "profile/growth.h"

#include <math.h>

/*
 * Growth is looked for in the whole timeline first, and then in ever shorter windows that end where it ends.
 */
#define WINDOW_SHRINKAGE 0.8
#define RECENT_SECONDS_MAX 300
/*
 * A rise must be this many standard errors. Each shorter window is one more chance for noise to pass as
 * growth, so those need more.
 */
#define ERRORS_IN_WHOLE 3
#define ERRORS_IN_PART 4
#define FALLS_FOR_A_TREND 8
/* The second half of a window never has to gain more than this share of the first, since real rates vary. */
#define HALVES_RATIO_MAX 0.75
#define OLDER_PARTS 4

double error_of_gain(const struct evidence *evidence, double from_seconds, double bytes)
{
    /* A sample that has been replaced adds variance twice: for the block that went and the one that came. */
    double turnover = evidence->turnover_seconds;
    double replaced = turnover ? CLAMP((evidence->minimum.end - from_seconds) / turnover, 0, 1) : 0;
    return sqrt(evidence->variance_per_byte *
                (bytes + 2 * replaced * fmax(running_min_at(&evidence->minimum, from_seconds), 0)));
}

/* Returns whether the rise came in at least three steps, and the next step is not overdue. */
static bool is_spread_out(const struct rise *rise)
{
    double longest_pause = fmax(1.25 * rise->longest_gap_seconds, rise->seconds / 8);
    return rise->fastest_half_seconds >= rise->seconds / 10 && rise->lead_seconds <= longest_pause &&
           rise->quiet_seconds <= longest_pause;
}

/*
 * Tells a leak from a warm-up, which slows down. Returns false if the rate would halve within half of the
 * run, either inside the window or between the time before it and the window.
 */
static bool keeps_pace(const struct running_min *minimum, const struct rise *rise)
{
    double whole = minimum->end - minimum->start, from = minimum->end - rise->seconds;
    if (rise->second_half_bytes + rise->step_bytes <
        fmin(pow(0.5, rise->seconds / whole), HALVES_RATIO_MAX) * rise->first_half_bytes)
        return false;
    double earlier_seconds = fmin(rise->seconds, from - minimum->start);
    double earlier_bytes = running_min_at(minimum, from) - running_min_at(minimum, from - earlier_seconds);
    return rise->bytes * earlier_seconds >=
           pow(0.5, (rise->seconds + earlier_seconds) / whole) * earlier_bytes * rise->seconds;
}

/*
 * Returns whether a short window shows something new: twice the gain of the time before it, to a new height.
 */
static bool is_new(const struct evidence *evidence, const struct rise *rise)
{
    const struct running_min *minimum = &evidence->minimum;
    double from = minimum->end - rise->seconds;
    struct point past = series_over(evidence->series, 0, llround(from * 1000));
    return rise->bytes >=
               2 * (running_min_at(minimum, from) - running_min_at(minimum, from - rise->seconds)) &&
           running_min_at(minimum, minimum->end) > (double)past.high;
}

static double value_at(const GArray *series, double seconds)
{
    return (double)series_over(series, llround(seconds * 1000) - 1, 0).mean;
}

static unsigned changes_since(const GArray *series, double seconds)
{
    unsigned changes = 0;
    for (const struct point *point = series_last(series); point > series_point(series, 0); point--)
        changes += (double)point->end_ms > seconds * 1000 && point->mean != point[-1].mean;
    return changes;
}

/*
 * Returns the older memory that was freed between two times, less what the known caches explain. A cache
 * frees its old entries continuously, so one large release is left out if the series has enough readings to
 * show it.
 */
static double steadily_freed(const struct older_memory *older, double from, double to)
{
    double total = 0, largest = -INFINITY, second = -INFINITY, length = (to - from) / OLDER_PARTS;
    for (int i = 0; i < OLDER_PARTS; i++) {
        double part =
            value_at(older->freed, from + (i + 1) * length) - value_at(older->freed, from + i * length);
        total += part;
        second = fmax(second, fmin(largest, part));
        largest = fmax(largest, part);
    }
    if (changes_since(older->freed, from) >= OLDER_PARTS)
        total = fmin(total, total - largest + 2 * second);
    return fmax(total - fmax(value_at(older->levelled, to) - value_at(older->levelled, from), 0), 0);
}

/* Returns whether the older memory that was freed in the window explains the rise, within two errors. */
static bool may_replace(const struct evidence *evidence, const struct older_memory *older,
                        const struct rise *rise, double error)
{
    double freed = steadily_freed(older, evidence->minimum.end - rise->seconds,
                                  (double)series_last(evidence->series)->end_ms / 1000);
    return rise->bytes - 1.2 * freed < 2 * sqrt(error * error + freed * older->variance_per_byte);
}

static bool is_growth(const struct evidence *evidence, const struct rise *rise, double error, bool is_whole)
{
    const struct running_min *minimum = &evidence->minimum;
    double errors = is_whole && !evidence->turnover_seconds ? ERRORS_IN_WHOLE : ERRORS_IN_PART;
    /*
     * The rise must exceed the deepest fall, because a few troughs can rise by chance. Many rising troughs
     * are a trend.
     */
    double swing = is_whole && minimum->falls >= FALLS_FOR_A_TREND ? 0 : minimum->deepest_fall_bytes;
    return rise->bytes >= fmax(fmax(2 * evidence->notable_bytes, errors * error), swing) &&
           is_spread_out(rise) && keeps_pace(minimum, rise) &&
           (is_whole || rise->seconds >= (minimum->end - minimum->start) / 3 || is_new(evidence, rise));
}

struct growth find_growth(const struct evidence *evidence, const struct older_memory *older)
{
    const struct running_min *minimum = &evidence->minimum;
    double whole = minimum->end - minimum->start;
    double shortest = CLAMP(whole / 8, CLASSIFIED_SECONDS_MIN - 1, RECENT_SECONDS_MAX);
    /*
     * Skip the first lifetime of a cache's blocks. Until its first entries are freed, it rises as a leak
     * does.
     */
    double longest = whole - evidence->turnover_seconds;
    struct growth doubtful = {0};
    for (int tries = 0; longest * pow(WINDOW_SHRINKAGE, tries) >= shortest; tries++) {
        double from = minimum->end - longest * pow(WINDOW_SHRINKAGE, tries);
        struct rise rise = running_min_rise(minimum, from);
        double error = error_of_gain(evidence, from, rise.bytes);
        if (!is_growth(evidence, &rise, error, !tries))
            continue;
        struct growth growth = {rise.bytes_per_second, error / rise.seconds,
                                older && may_replace(evidence, older, &rise, error)};
        if (!growth.may_be_replacement)
            return growth;
        doubtful = growth;
    }
    return doubtful;
}
