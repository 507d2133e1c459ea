#include "capture/holder_search.h"

#include <math.h>

#include "capture/watchpoint_picker.h"
#include "collect/polls/page_poll.h"
#include "collect/word_watch.h"
#include "leaks/answer.h"
#include "leaks/descriptor_holders.h"
#include "leaks/tracker.h"
#include "profile/trend.h"

/*
 * The time from one scan to the next is a share of the run so far, so a short run gets enough scans to show a
 * trend. That time stops growing once the scans take a small share of it.
 */
#define GAP_SHARE_OF_RUN 0.2
#define GAP_SECONDS_MIN 1.0
#define GAP_SECONDS_LATE_MIN 10.0
#define GAP_IN_SCANS_MAX 200
/* From this time on, a job that has not grown since the last scan waits for this multiple of the run so far.
 */
#define STEADY_FROM_SECONDS 30
#define STEADY_GAP_FACTOR 2.0
#define STEADY_RSS_BYTES (512 << 10)
/* With -d, the gaps are short enough for this many scans, if the scans are. */
#define SCANS_IN_DURATION 10
/* Quick scans are made while a whole scan takes longer than this, and several times as long as they do. */
#define SLOW_SCAN_SECONDS 0.4
#define QUICK_SCAN_SHARE_MAX 0.34
/* A scan starts no further process after this long, or after this share of the run so far. */
#define SCAN_SECONDS_MIN 2.0
#define SCAN_SHARE_OF_RUN 0.1
/* Between scans, the readings of lengths are searched for new candidates this often, while scans are few. */
#define SEARCH_PERIOD_SECONDS 1.0

/* One kind of scan, whole or quick, with its own thread. Times are in seconds since the attach. */
struct scan_series {
    struct scanner *scanner;
    bool is_quick;
    unsigned scans;         /* that have finished */
    uint64_t rss_bytes;     /* of the job, at the start of the last scan */
    double checked_seconds; /* when a scan was last put off because the job was steady */
    double started_seconds,
        seconds; /* the start of the last scan, and the length of the last that finished */
};

struct holder_search {
    struct capture *capture;
    struct holder_search_settings settings;
    struct scan_series whole, quick;
    struct tracker *tracker;
    struct watchpoint_picker *picker;
    GArray *followed;           /* of struct followed_length */
    GHashTable *sampled_blocks; /* as they were when the search stopped, for one more scan */
    double searched_seconds;    /* when the candidates were last sought */
    bool has_stopped;
};

static int64_t now_ms(const struct holder_search *search)
{
    return llround(1000 * capture_seconds(search->capture));
}

static void start_scan(struct holder_search *search, struct scan_series *series)
{
    series->checked_seconds = series->started_seconds = capture_seconds(search->capture);
    series->rss_bytes = page_poll_total_rss(capture_collector(search->capture));
    g_autoptr(GPtrArray) previous = tracker_latest_sizes(search->tracker, series->is_quick);
    struct scan_request request = {capture_processes(search->capture),
                                   search->has_stopped ? g_steal_pointer(&search->sampled_blocks)
                                                       : capture_sampled_blocks(search->capture),
                                   previous,
                                   search->settings.is_on_demand && !series->is_quick
                                       ? 0
                                       : fmax(SCAN_SECONDS_MIN, SCAN_SHARE_OF_RUN * series->started_seconds),
                                   series->is_quick};
    scanner_start(series->scanner, request);
}

void holder_search_scan(struct holder_search *search)
{
    start_scan(search, &search->whole);
}

struct holder_search *holder_search_new(struct capture *capture, struct holder_search_settings settings)
{
    struct holder_search *search = g_new(struct holder_search, 1);
    *search = (struct holder_search){
        .capture = capture,
        .settings = settings,
        .whole.scanner = scanner_new(settings.merges_workers),
        .quick = {scanner_new(settings.merges_workers), .is_quick = true},
        .tracker = tracker_new(),
        .picker = watchpoint_picker_new(capture_collector(capture)),
        .followed = g_array_new(FALSE, FALSE, sizeof(struct followed_length)),
    };
    holder_search_scan(search);
    return search;
}

void holder_search_free(struct holder_search *search)
{
    if (!search)
        return;
    watchpoint_picker_free(search->picker);
    scanner_free(search->quick.scanner);
    scanner_free(search->whole.scanner);
    tracker_free(search->tracker);
    g_clear_pointer(&search->sampled_blocks, g_hash_table_unref);
    g_array_unref(search->followed);
    g_free(search);
}

struct scanner *holder_search_scanner(const struct holder_search *search)
{
    return search->whole.scanner;
}

bool holder_search_is_scanning(const struct holder_search *search)
{
    return scanner_is_busy(search->whole.scanner) || scanner_is_busy(search->quick.scanner);
}

static bool is_steady(const struct holder_search *search, const struct scan_series *series)
{
    double longest_gap =
        fmin(STEADY_GAP_FACTOR * series->started_seconds, GAP_IN_SCANS_MAX * series->seconds);
    return series->started_seconds >= STEADY_FROM_SECONDS && series->scans >= TREND_POINTS_MIN &&
           !search->followed->len && !search->settings.duration_seconds &&
           capture_seconds(search->capture) < series->started_seconds + longest_gap &&
           page_poll_total_rss(capture_collector(search->capture)) < series->rss_bytes + STEADY_RSS_BYTES;
}

static bool is_scan_due(const struct holder_search *search, struct scan_series *series)
{
    double now = capture_seconds(search->capture), length = series->seconds,
           age = now - series->checked_seconds;
    double duration = search->settings.duration_seconds;
    double gap =
        CLAMP(GAP_SHARE_OF_RUN * now, GAP_SECONDS_MIN, fmax(GAP_SECONDS_LATE_MIN, GAP_IN_SCANS_MAX * length));
    gap = duration ? fmin(gap, duration / SCANS_IN_DURATION) : gap;
    /* Once there is something to compare, each kind of scan rests for at least as long as it works. */
    if (scanner_is_busy(series->scanner) || (series->scans >= 2 && age < 2 * length))
        return false;
    /* The last scan of a run should end just before the run does. One that would end after it is not started.
     */
    double left = duration ? duration - now : INFINITY;
    bool is_last_chance = left < 1.5 * length + 0.5 && age >= gap / 2;
    if (age >= gap && is_steady(search, series)) {
        series->checked_seconds = now;
        return false;
    }
    return !series->scans || (left > length && (is_last_chance || age >= gap));
}

static bool wants_quick_scans(const struct holder_search *search)
{
    const struct scan_series *whole = &search->whole;
    double whole_seconds =
        whole->scans ? whole->seconds : capture_seconds(search->capture) - whole->started_seconds;

    if (search->quick.scans)
        return search->quick.seconds <= fmax(QUICK_SCAN_SHARE_MAX * whole_seconds, SLOW_SCAN_SECONDS) ||
               !whole->scans;
    return whole_seconds > SLOW_SCAN_SECONDS;
}

/*
 * When the quick scans have ended, their verdicts stand until there are enough whole scans to give one. The
 * scan that ends after the stop does not count, because it may have been cut short.
 */
static bool are_quick_scans_outdated(const struct holder_search *search)
{
    return search->quick.scans && !scanner_is_busy(search->quick.scanner) && !wants_quick_scans(search) &&
           (search->settings.is_on_demand ||
            (search->whole.scans >= TREND_POINTS_MIN && !search->has_stopped));
}

static void find_candidates(struct holder_search *search, bool is_new_scan)
{
    g_autoptr(GArray) candidates = tracker_search(search->tracker, now_ms(search));
    watchpoint_picker_aim(search->picker, candidates, is_new_scan);
    g_array_unref(search->followed);
    search->followed = tracker_followed_lengths(search->tracker, candidates);
    search->searched_seconds = capture_seconds(search->capture);
}

static bool collect_scan(struct holder_search *search, struct scan_series *series)
{
    if (!scanner_collect(series->scanner))
        return false;
    struct scan_result result = scanner_result(series->scanner);
    gint64 start_us = g_get_monotonic_time() - 1000 * now_ms(search);
    for (guint i = 0; i < result.sizes->len; i++) {
        struct process_sizes *sizes = result.sizes->pdata[i];
        tracker_add_scan(search->tracker, sizes, MAX((sizes->time_us - start_us) / 1000, 0));
    }
    /* When the whole job has ended, the answer is what was known at its end. */
    if (result.sizes->len)
        tracker_keep_only(search->tracker, result.pids);
    series->scans++;
    series->seconds = result.seconds;
    if (are_quick_scans_outdated(search))
        tracker_forget_quick_scans(search->tracker);
    find_candidates(search, true);
    return true;
}

static void read_lengths(struct holder_search *search)
{
    for (guint i = 0; i < search->followed->len; i++) {
        const struct followed_length *followed = &g_array_index(search->followed, struct followed_length, i);
        int64_t length;
        if (word_read(capture_collector(search->capture), followed->pid, followed->word, &length))
            tracker_add_length(search->tracker, followed, now_ms(search), length);
    }
}

bool holder_search_poll(struct holder_search *search)
{
    bool has_quick_finished = collect_scan(search, &search->quick),
         has_finished = collect_scan(search, &search->whole);
    if (search->has_stopped)
        return has_finished;
    read_lengths(search);
    if (search->whole.scans == 1 &&
        capture_seconds(search->capture) >= search->searched_seconds + SEARCH_PERIOD_SECONDS)
        find_candidates(search, false);
    watchpoint_picker_poll(search->picker);
    /* After a scan the caller gets one call without a new one, in which it can free unused frames. */
    if (has_finished || has_quick_finished)
        return has_finished;
    if (!search->settings.is_on_demand && is_scan_due(search, &search->whole))
        start_scan(search, &search->whole);
    if (wants_quick_scans(search) && is_scan_due(search, &search->quick))
        start_scan(search, &search->quick);
    return false;
}

void holder_search_stop(struct holder_search *search)
{
    collect_scan(search, &search->quick);
    collect_scan(search, &search->whole);
    scanner_cancel(search->quick.scanner);
    if (capture_status(search->capture).ending == IMAGE_RUNNING)
        read_lengths(search);
    watchpoint_picker_stop(search->picker);
    search->sampled_blocks = search->settings.is_on_demand ? capture_sampled_blocks(search->capture) : NULL;
    search->has_stopped = true;
}

bool holder_search_is_worth_waiting(const struct holder_search *search)
{
    return search->whole.scans < TREND_POINTS_MIN && search->whole.seconds < SCAN_SECONDS_MIN;
}

/* Returns the frame's line with its source, and with the name of its cell if it is in a notebook. */
static struct source_line line_of_frame(struct holder_search *search, const struct frame *frame,
                                        const struct process_sizes *sizes, GStringChunk *texts)
{
    g_autofree char *source = collector_source_text(capture_collector(search->capture), frame);
    struct source_line line = source_line_copy(source_line_of(frame, source), texts);
    process_sizes_name_cell(sizes, &line, texts);
    return line;
}

static int larger_first(gconstpointer left, gconstpointer right)
{
    double a = ((const struct path_sample *)left)->bytes, b = ((const struct path_sample *)right)->bytes;
    return (a < b) - (a > b);
}

static int by_frame(gconstpointer left, gconstpointer right)
{
    uintptr_t a = (uintptr_t)((const struct path_sample *)left)->key.frame,
              b = (uintptr_t)((const struct path_sample *)right)->key.frame;
    return (a > b) - (a < b);
}

static void add_allocating_lines(struct holder_search *search, struct candidate *candidate,
                                 GStringChunk *texts)
{
    GArray *samples = candidate->samples;
    g_array_sort(samples, by_frame);
    for (guint i = samples->len; i-- > 1;) {
        struct path_sample *sample = &g_array_index(samples, struct path_sample, i);
        if (sample->key.frame == sample[-1].key.frame) {
            sample[-1].key = sample->bytes > sample[-1].bytes ? sample->key : sample[-1].key;
            sample[-1].bytes += sample->bytes;
            sample->bytes = 0;
        }
    }
    g_array_sort(samples, larger_first);
    for (guint i = 0; i < MIN(samples->len, ALLOCATING_LINES_MAX); i++) {
        const struct path_sample *sample = &g_array_index(samples, struct path_sample, i);
        if (sample->bytes >= 1 && sample->key.frame)
            allocating_lines_add(
                candidate->point.lines,
                (struct allocating_line){line_of_frame(search, sample->key.frame, candidate->sizes, texts),
                                         llround(sample->bytes), sample->key.kind == KIND_POOLED_OBJECTS});
    }
}

/* A cell has no file, so its source comes from the scan. */
static void add_source_of_cells(const struct holder_search *search, struct snapshot *snapshot)
{
    g_autoptr(GPtrArray) all_sizes = tracker_latest_sizes(search->tracker, false);
    for (guint i = 0; i < snapshot->timelines->len; i++) {
        struct timeline *timeline = snapshot_timeline(snapshot, i);
        struct source_line line = source_line_of(timeline->key.frame, timeline->source);
        for (guint j = 0; j < all_sizes->len && !line.source; j++)
            process_sizes_name_cell(all_sizes->pdata[j], &line, snapshot->texts);
        timeline->source = line.source;
    }
}

static void add_holders_of_resources(const struct holder_search *search, struct snapshot *snapshot,
                                     const GArray *candidates)
{
    g_autoptr(GPtrArray) all_sizes = tracker_latest_sizes(search->tracker, false);
    g_ptr_array_extend_and_steal(all_sizes, tracker_latest_sizes(search->tracker, true));
    for (guint i = 0; i < snapshot->resources->len; i++) {
        struct resource *resource = resource_at(snapshot->resources, i);
        g_autofree char *holder = holder_of_descriptors(resource, all_sizes, candidates);
        resource->holder = holder ? snapshot_keep_text(snapshot, holder) : "";
        for (guint j = 0; j < all_sizes->len; j++)
            process_sizes_name_cell(all_sizes->pdata[j], &resource->created_at, snapshot->texts);
    }
}

void holder_search_fill(struct holder_search *search, struct snapshot *snapshot)
{
    if (scanner_holders(search->whole.scanner))
        snapshot_set_holders(snapshot, scanner_holders(search->whole.scanner));
    g_autoptr(GArray) candidates = tracker_search(search->tracker, now_ms(search));
    for (guint i = 0; i < candidates->len; i++) {
        struct candidate *candidate = &g_array_index(candidates, struct candidate, i);
        add_allocating_lines(search, candidate, snapshot->texts);
        candidate->point.kept_at = watchpoint_picker_result(search->picker, candidate);
        process_sizes_name_cell(candidate->sizes, &candidate->point.kept_at.at, snapshot->texts);
        accumulations_add(snapshot->accumulations, &candidate->point, 0, snapshot->texts);
    }
    accumulations_rank(snapshot->accumulations);
    snapshot->scanned_seconds = tracker_scanned_seconds(search->tracker);
    add_source_of_cells(search, snapshot);
    add_holders_of_resources(search, snapshot, candidates);
    forecast_from_leaks(snapshot);
}

void holder_search_mark(const struct holder_search *search, struct marks *marks)
{
    scanner_mark(search->whole.scanner, marks);
    tracker_mark(search->tracker, marks);
}
