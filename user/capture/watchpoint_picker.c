#include "capture/watchpoint_picker.h"

#include <assert.h>

#include "base/log.h"
#include "collect/word_watch.h"

/* One of the four debug registers stays free for a debugger. */
#define WATCHES_PER_PROCESS 3
/* Only this many points are searched at a time, the fastest, and only this many of them that may not be
 * leaks. */
#define SEARCHES_MAX 64
#define MINOR_SEARCHES_MAX 12
/*
 * An armed watchpoint slows the processor's string instructions, which copy memory and clear pages, even if
 * it never fires. So each watch is brief, and these limits keep watches to a small share of a long run.
 */
/* A watch gives way after this long if another is waiting. With a line, it ends after twice as long anyway.
 */
#define TURN_US G_USEC_PER_SEC
/* Without a line, a leak is watched for as long as this many items take to come, within these limits. */
#define AWAITED_ITEMS 4
#define PATIENCE_US_MIN (4LL * G_USEC_PER_SEC)
#define PATIENCE_US_MAX (120LL * G_USEC_PER_SEC)
/* From its second watch, or the first if it may not be a leak, a point rests this many times as long. */
#define REST_FACTOR 50
/* A line that has been found is checked again after this long. */
#define RECHECK_US (600LL * G_USEC_PER_SEC)
/* A point that has grown fewer times than this is not watched. */
#define RISES_MIN 2
#define NOT_DUE G_MAXINT64

/* The search for the keeping line of one path. It watches the process in which the path grows fastest. */
struct search {
    uint64_t id;
    char *program, *expression;
    pid_t pid;
    struct watched_word word;
    struct word_watch *watch;  /* NULL unless the word is being watched */
    gint64 started_us, due_us; /* of the last watch and of the next */
    gint64 patience_us;        /* how long a watch may last without a line */
    gint64 rested_us;          /* no watch starts before this time */
    unsigned watches;          /* that have ended since it last became a leak */
    bool is_minor;             /* it may not be a leak */
    struct storing_lines result;
    GStringChunk *texts; /* of the result */
};

struct watchpoint_picker {
    struct collector *collector;
    GPtrArray *searches; /* the fastest first */
    bool has_stopped;
};

static void search_free(gpointer pointer)
{
    struct search *search = pointer;
    word_watch_free(search->watch);
    g_string_chunk_free(search->texts);
    g_free(search->expression);
    g_free(search->program);
    g_free(search);
}

struct watchpoint_picker *watchpoint_picker_new(struct collector *collector)
{
    struct watchpoint_picker picker = {collector, .searches = g_ptr_array_new_with_free_func(search_free)};
    return g_memdup2(&picker, sizeof(picker));
}

void watchpoint_picker_free(struct watchpoint_picker *picker)
{
    if (!picker)
        return;
    g_ptr_array_unref(picker->searches);
    g_free(picker);
}

static bool has_line(const struct search *search)
{
    return search->result.first.outcome >= KEEPING_IN_LIBRARY;
}

/* A later outcome does not replace a line that was found, unless it is a line too. */
static void note_result(struct search *search, struct storing_lines result)
{
    if (result.first.outcome >= KEEPING_IN_LIBRARY || !has_line(search))
        search->result = result;
}

static void update_result(struct search *search)
{
    if (search->watch)
        note_result(search, word_watch_result(search->watch, search->texts));
}

static void end_watch(struct search *search)
{
    if (!search->watch)
        return;
    update_result(search);
    g_clear_pointer(&search->watch, word_watch_free);
    gint64 now_us = g_get_monotonic_time();
    search->due_us = has_line(search) ? now_us + RECHECK_US : NOT_DUE;
    if (search->watches++ || search->is_minor)
        search->rested_us = now_us + REST_FACTOR * (now_us - search->started_us);
    log_info("stopped watching %s in process %d: %s", search->expression, search->pid,
             keeping_outcome_keys[search->result.first.outcome]);
}

static gboolean is_search_for(gconstpointer search, gconstpointer candidate)
{
    const struct search *a = search;
    const struct candidate *b = candidate;
    return (a->id == b->id && g_str_equal(a->program, b->point.program)) ||
           (a->pid == b->point.pid && a->word.address == b->word.address);
}

/* Removes the search for this candidate from `searches` and returns it, or returns a new one. */
static struct search *take_search(GPtrArray *searches, const struct candidate *candidate)
{
    guint index;
    if (g_ptr_array_find_with_equal_func(searches, candidate, is_search_for, &index))
        return g_ptr_array_steal_index(searches, index);
    struct search search = {candidate->id, g_strdup(candidate->point.program),
                            .result.first.outcome = KEEPING_NOT_WATCHED, .texts = g_string_chunk_new(256)};
    return g_memdup2(&search, sizeof(search));
}

/* A socket or a file is a small object, but the kernel may keep much more for it. */
static bool is_minor(const struct candidate *candidate)
{
    const struct accumulation *point = &candidate->point;
    return point->verdict != VERDICT_GROWING || (point->bytes_per_second < LEAK_BYTES_PER_SECOND_MIN &&
                                                 2 * (int64_t)candidate->descriptors <= point->items);
}

static bool is_worth_watching(const struct candidate *candidate)
{
    const GArray *series = candidate->point.series;
    unsigned rises = 0;
    for (guint i = 1; i < series->len; i++)
        rises += series_point(series, i)->mean > series_point(series, i - 1)->mean;
    return candidate->word.address && rises >= RISES_MIN;
}

static void set_limits(struct search *search, const struct candidate *candidate)
{
    const struct accumulation *point = &candidate->point;
    if (search->is_minor && !is_minor(candidate))
        search->rested_us = search->watches = 0;
    search->is_minor = is_minor(candidate);
    double item_us = point->items_per_second ? G_USEC_PER_SEC / point->items_per_second : 0;
    search->patience_us =
        search->is_minor ? TURN_US : (gint64)CLAMP(AWAITED_ITEMS * item_us, PATIENCE_US_MIN, PATIENCE_US_MAX);
}

static void aim(struct search *search, const struct candidate *candidate, bool is_new_scan)
{
    pid_t pid = (pid_t)candidate->point.pid;
    bool has_moved = search->pid == pid && (search->word.address != candidate->word.address ||
                                            search->word.guard_value != candidate->word.guard_value);
    if (has_moved)
        end_watch(search);
    set_limits(search, candidate);
    /* What was found for a container says little about the variable that turns out to be rebound. */
    if (search->word.meaning != candidate->word.meaning && !search->watch)
        search->due_us = 0;
    if (search->watch)
        return;
    g_free(search->expression);
    search->expression = g_strdup(candidate->point.expression);
    search->pid = pid;
    search->word = candidate->word;
    if (!has_line(search) && (is_new_scan || has_moved))
        search->due_us = 0;
}

static int faster_first(gconstpointer left, gconstpointer right)
{
    double a = (*(const struct candidate *const *)left)->point.bytes_per_second,
           b = (*(const struct candidate *const *)right)->point.bytes_per_second;
    return (a < b) - (a > b);
}

void watchpoint_picker_aim(struct watchpoint_picker *picker, const GArray *candidates, bool is_new_scan)
{
    g_autoptr(GPtrArray) ranked = g_ptr_array_new(), old = picker->searches;
    for (guint i = 0; i < candidates->len; i++)
        g_ptr_array_add(ranked, &g_array_index(candidates, struct candidate, i));
    g_ptr_array_sort(ranked, faster_first);
    picker->searches = g_ptr_array_new_with_free_func(search_free);
    for (guint i = 0, minor = 0; i < ranked->len && picker->searches->len < SEARCHES_MAX; i++) {
        const struct candidate *candidate = ranked->pdata[i];
        if (!is_worth_watching(candidate) ||
            g_ptr_array_find_with_equal_func(picker->searches, candidate, is_search_for, NULL) ||
            (is_minor(candidate) && minor++ >= MINOR_SEARCHES_MAX))
            continue;
        struct search *search = take_search(old, candidate);
        aim(search, candidate, is_new_scan);
        g_ptr_array_add(picker->searches, search);
    }
    /* A point can drop out for a scan or two, so the line that was found for it is kept while there is room.
     */
    while (old->len && picker->searches->len < SEARCHES_MAX) {
        struct search *search = g_ptr_array_steal_index(old, 0);
        end_watch(search);
        search->due_us = NOT_DUE;
        if (has_line(search))
            g_ptr_array_add(picker->searches, search);
        else
            search_free(search);
    }
    watchpoint_picker_poll(picker);
}

static bool is_waiting(const struct search *search, gint64 now_us)
{
    return !search->watch && MAX(search->due_us, search->rested_us) <= now_us;
}

/* Counts the searches in one process that are waiting, or else those that are watching. */
static unsigned count_searches(const struct watchpoint_picker *picker, pid_t pid, bool waiting)
{
    gint64 now_us = g_get_monotonic_time();
    unsigned count = 0;
    for (guint i = 0; i < picker->searches->len; i++) {
        const struct search *search = picker->searches->pdata[i];
        count += search->pid == pid && (waiting ? is_waiting(search, now_us) : !!search->watch);
    }
    return count;
}

/* The fastest point does not give way until it has a line. */
static bool is_watch_done(const struct watchpoint_picker *picker, struct search *search, gint64 now_us)
{
    gint64 age_us = now_us - search->started_us;
    if (word_watch_has_ended(search->watch))
        return true;
    if (age_us < TURN_US)
        return false;
    update_result(search);
    bool is_wanted = count_searches(picker, search->pid, true);
    if (has_line(search))
        return is_wanted || age_us >= 2 * TURN_US;
    return age_us >= search->patience_us ||
           (is_wanted && !search->watches && search != picker->searches->pdata[0]);
}

static void start_watch(const struct watchpoint_picker *picker, struct search *search, gint64 now_us)
{
    g_autoptr(GError) error = NULL;
    search->watch = word_watch_start(picker->collector, search->pid, search->word, &error);
    /* If our own watches hold the registers that another tool has left, this one waits for its turn. */
    if (error_is(error, ERROR_BUSY) && count_searches(picker, search->pid, false))
        return;
    search->started_us = now_us;
    search->due_us = NOT_DUE;
    log_info("%s %s in process %d%s%s", error ? "cannot watch" : "watching", search->expression, search->pid,
             error ? ": " : "", error ? error->message : "");
    enum keeping_outcome outcome = error_is(error, ERROR_BUSY)     ? KEEPING_NO_REGISTER
                                   : error_is(error, ERROR_FAILED) ? KEEPING_REFUSED
                                                                   : KEEPING_NO_STORE;
    note_result(search, (struct storing_lines){.first.outcome = outcome});
}

void watchpoint_picker_poll(struct watchpoint_picker *picker)
{
    static_assert(SEARCHES_MAX <= WATCHPOINTS_MAX, "BPF's map has an entry for every watch");
    gint64 now_us = g_get_monotonic_time();
    for (guint i = 0; i < picker->searches->len; i++) {
        struct search *search = picker->searches->pdata[i];
        if (search->watch && is_watch_done(picker, search, now_us))
            end_watch(search);
    }
    /* Points that have not been watched yet go first, so that each gets a turn. */
    for (guint i = 0; i < 2 * picker->searches->len && !picker->has_stopped; i++) {
        struct search *search = picker->searches->pdata[i % picker->searches->len];
        if (is_waiting(search, now_us) && (!search->started_us || !i || i >= picker->searches->len) &&
            count_searches(picker, search->pid, false) < WATCHES_PER_PROCESS)
            start_watch(picker, search, now_us);
    }
}

void watchpoint_picker_stop(struct watchpoint_picker *picker)
{
    picker->has_stopped = true;
    for (guint i = 0; i < picker->searches->len; i++)
        end_watch(picker->searches->pdata[i]);
}

struct keeping_line watchpoint_picker_result(struct watchpoint_picker *picker,
                                             const struct candidate *candidate)
{
    guint index;
    if (!g_ptr_array_find_with_equal_func(picker->searches, candidate, is_search_for, &index))
        return (struct keeping_line){.outcome = candidate->word.address ? KEEPING_NOT_WATCHED
                                                                        : KEEPING_NOTHING_TO_WATCH};
    struct search *search = picker->searches->pdata[index];
    update_result(search);
    /* A line that adds a few large items matters more than one that adds many small ones. */
    const struct allocating_line *largest = &candidate->point.lines[0];
    bool is_second_larger = search->result.second.outcome == KEEPING_FOUND &&
                            largest->bytes > candidate->point.gained_bytes / 2 &&
                            source_line_equal(&search->result.second.at, &largest->at);
    return is_second_larger ? search->result.second : search->result.first;
}
