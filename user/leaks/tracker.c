#include "leaks/tracker.h"

#include <math.h>

#include "profile/trend.h"

#define FOLLOWED_MAX 256
/* In a process with too few scans, a container is followed if it keeps this much alive. */
#define LARGE_CONTAINER_BYTES_MIN (64 << 10)
/*
 * Where workers are replaced, what one of them gains goes away with it. Its growth counts only once it has
 * lived for most of the run, or for this long.
 */
#define WORKER_SHARE_OF_RUN 0.75
#define WORKER_SECONDS_MAX 600
#define REPLACED_PROGRAMS_MAX 1024

struct tracker {
    GPtrArray *histories;          /* the oldest process first */
    GHashTable *replaced_programs; /* the names of the programs of which a process has ended */
    bool has_unscanned_process;
};

struct tracker *tracker_new(void)
{
    struct tracker tracker = {g_ptr_array_new_with_free_func((GDestroyNotify)path_history_free),
                              .replaced_programs =
                                  g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    return g_memdup2(&tracker, sizeof(tracker));
}

void tracker_free(struct tracker *tracker)
{
    if (!tracker)
        return;
    g_hash_table_unref(tracker->replaced_programs);
    g_ptr_array_unref(tracker->histories);
    g_free(tracker);
}

static struct path_history *history_of(const struct tracker *tracker, pid_t pid, bool is_quick)
{
    for (guint i = 0; i < tracker->histories->len; i++) {
        struct path_history *history = tracker->histories->pdata[i];
        if (history->sizes->pid == pid && history->sizes->is_quick == is_quick)
            return history;
    }
    return NULL;
}

static bool is_replaceable(const struct tracker *tracker, const struct path_history *history)
{
    return g_hash_table_contains(tracker->replaced_programs, history->sizes->program);
}

void tracker_add_scan(struct tracker *tracker, struct process_sizes *sizes, int64_t now_ms)
{
    struct path_history *history = history_of(tracker, sizes->pid, sizes->is_quick);
    if (!history)
        g_ptr_array_add(tracker->histories, history = path_history_new());
    path_history_add_scan(history, sizes, now_ms);
}

void tracker_keep_only(struct tracker *tracker, const GArray *pids)
{
    for (guint i = tracker->histories->len; i-- > 0;) {
        const struct process_sizes *sizes = ((struct path_history *)tracker->histories->pdata[i])->sizes;
        bool is_running = false;
        for (guint j = 0; j < pids->len; j++)
            is_running |= g_array_index(pids, pid_t, j) == sizes->pid;
        if (is_running)
            continue;
        if (g_hash_table_size(tracker->replaced_programs) < REPLACED_PROGRAMS_MAX)
            g_hash_table_add(tracker->replaced_programs, g_strdup(sizes->program));
        g_ptr_array_remove_index(tracker->histories, i);
    }
    tracker->has_unscanned_process = false;
    for (guint i = 0; i < pids->len; i++) {
        pid_t pid = g_array_index(pids, pid_t, i);
        const struct path_history *quick = history_of(tracker, pid, true);
        tracker->has_unscanned_process |=
            !history_of(tracker, pid, false) && !(quick && is_replaceable(tracker, quick));
    }
}

void tracker_forget_quick_scans(struct tracker *tracker)
{
    for (guint i = tracker->histories->len; i-- > 0;) {
        if (((struct path_history *)tracker->histories->pdata[i])->sizes->is_quick)
            g_ptr_array_remove_index(tracker->histories, i);
    }
}

void tracker_add_length(struct tracker *tracker, const struct followed_length *followed, int64_t now_ms,
                        int64_t length)
{
    struct path_history *history = history_of(tracker, followed->pid, followed->is_quick);
    if (history)
        path_history_add_length(history, followed->id, now_ms, length);
}

static bool is_same_point(const struct candidate *a, const struct candidate *b)
{
    return a->sizes != b->sizes && a->point.pid == b->point.pid &&
           (a->id == b->id || (a->word.address && a->word.address == b->word.address));
}

/*
 * Returns whether `a` says more than `b` about a point that both kinds of scan have found. Quick scans are
 * more frequent, but only a whole scan knows a library's name for its own object.
 */
static bool is_better(const struct candidate *a, const struct candidate *b)
{
    if (a->point.verdict != b->point.verdict)
        return a->point.verdict < b->point.verdict;
    bool whole_has_more = a->id != b->id || (a->sizes->is_quick ? b : a)->point.bytes_per_second >
                                                2 * (a->sizes->is_quick ? a : b)->point.bytes_per_second;
    return a->sizes->is_quick != whole_has_more;
}

static void drop_duplicates(GArray *candidates)
{
    for (guint i = candidates->len; i-- > 0;) {
        const struct candidate *candidate = &g_array_index(candidates, struct candidate, i);
        bool has_better = false;
        for (guint j = 0; j < candidates->len && !has_better; j++) {
            struct candidate *other = &g_array_index(candidates, struct candidate, j);
            has_better = is_same_point(other, candidate) && is_better(other, candidate);
            /* Quick scans can have begun long after the attach, and then know only the later gain. */
            if (has_better && other->id == candidate->id && other->point.verdict == candidate->point.verdict)
                other->point.gained_bytes = MAX(other->point.gained_bytes, candidate->point.gained_bytes);
        }
        if (has_better)
            g_array_remove_index(candidates, i);
    }
}

GArray *tracker_search(const struct tracker *tracker, int64_t now_ms)
{
    GArray *candidates = candidates_new();
    double worker_seconds = fmin(WORKER_SHARE_OF_RUN * (double)now_ms / 1000, WORKER_SECONDS_MAX);
    for (guint i = 0; i < tracker->histories->len; i++) {
        const struct path_history *history = tracker->histories->pdata[i];
        search_history(history, is_replaceable(tracker, history) ? worker_seconds : 0, candidates);
    }
    drop_duplicates(candidates);
    return candidates;
}

static void follow(GArray *followed, const struct path_history *history, uint64_t id)
{
    const struct path_record *record = path_history_record(history, id);
    if (followed->len < FOLLOWED_MAX && record->length_word.address)
        g_array_append_vals(
            followed,
            &(struct followed_length){history->sizes->pid, history->sizes->is_quick, id, record->length_word},
            1);
}

GArray *tracker_followed_lengths(const struct tracker *tracker, const GArray *candidates)
{
    GArray *followed = g_array_new(FALSE, FALSE, sizeof(struct followed_length));
    for (guint i = 0; i < candidates->len; i++) {
        const struct candidate *candidate = &g_array_index(candidates, struct candidate, i);
        const struct path_history *history =
            history_of(tracker, candidate->sizes->pid, candidate->sizes->is_quick);
        /* With several containers at one path, the length of one says too little about the others. */
        if (candidate->point.items && !candidate->point.is_rebound &&
            (process_sizes_find(history->sizes, candidate->id)->count <= 1 ||
             !g_strrstr(candidate->point.expression, "[*]")))
            follow(followed, history, candidate->id);
    }
    for (guint i = 0; i < tracker->histories->len; i++) {
        const struct path_history *history = tracker->histories->pdata[i];
        for (guint j = 0; history->scans == 1 && !history->sizes->is_quick && j < history->sizes->paths->len;
             j++) {
            const struct path_size *size = process_sizes_path(history->sizes, j);
            if (size->count == 1 && size->tree_bytes >= LARGE_CONTAINER_BYTES_MIN)
                follow(followed, history, size->id);
        }
    }
    return followed;
}

double tracker_scanned_seconds(const struct tracker *tracker)
{
    double least = INFINITY;
    for (guint i = 0; i < tracker->histories->len; i++) {
        const struct path_history *history = tracker->histories->pdata[i];
        double seconds = (double)(history->times_ms[history->scans - 1] - history->times_ms[0]) / 1000;
        if (!history->sizes->is_quick && !is_replaceable(tracker, history))
            least = fmin(least, seconds >= TREND_SECONDS_MIN ? seconds : 0);
    }
    return isfinite(least) && !tracker->has_unscanned_process ? least : 0;
}

GPtrArray *tracker_latest_sizes(const struct tracker *tracker, bool is_quick)
{
    GPtrArray *all = g_ptr_array_new();
    for (guint i = 0; i < tracker->histories->len; i++) {
        struct process_sizes *sizes = ((struct path_history *)tracker->histories->pdata[i])->sizes;
        if (sizes->is_quick == is_quick)
            g_ptr_array_add(all, sizes);
    }
    return all;
}

void tracker_mark(const struct tracker *tracker, struct marks *marks)
{
    for (guint i = 0; i < tracker->histories->len; i++) {
        const GArray *samples = ((struct path_history *)tracker->histories->pdata[i])->sizes->samples;
        for (guint j = 0; j < samples->len; j++)
            mark(marks, g_array_index(samples, struct path_sample, j).key.frame);
    }
}
