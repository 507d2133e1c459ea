#include "leaks/search.h"

#include <math.h>

#include "profile/trend.h"

/* A smaller gain is noise, or would need a longer run to be told from it. */
#define GAINED_BYTES_MIN 1024
#define SUSPECTED_BYTES_MIN (8 << 10)
/* From this length, a container's storage is taken to grow with each item, and not in the jumps that it does.
 */
#define SMOOTHED_LENGTH_MIN 256
/* More objects are the cause of a path's growth if they explain this share of it. */
#define EXPLAINED_SHARE_MIN 0.25
/* Up to this many readings of a length, at least this far apart, follow the last scan in a series. */
#define READINGS_MAX 6
#define READING_GAP_MS_MIN 1000
#define NATIVE_RISES_MIN 3
/* A smaller gain of a library's static variables is noise. */
#define LIBRARY_BYTES_MIN (1 << 20)
/* An unnamed path that has fallen by this share of its gain has objects that were made during the scans. */
#define NOISY_FALL_SHARE 0.02
/* An item that moves during a scan can seem new, so a small share of what has moved in is no gain. */
#define MOVE_ERROR_SHARE 0.03
#define MOVE_ERROR_BYTES_MAX (1 << 20)
/* A scan is taken to miss at most this share of a container's items because they were replaced meanwhile. */
#define MISSED_ITEMS_SHARE_MAX 0.2
/* Autograd graphs are the cause of a point's growth if they are this share of it. */
#define GRAPH_SHARE_MIN 0.25

struct path_state {
    const struct path_size *size;
    const struct path_record *record;
    double *gains; /* for each scan, its bytes and those passed up to it, less their latest value; or NULL */
    double native_gain;      /* the part of its gain since the first scan that is native memory */
    double received_bytes;   /* that have moved to it, or to the paths whose gains it has */
    bool is_inside_replaced; /* a variable above it is rebound again and again */
    bool is_in_unnamed;      /* it is in a root of guesses or of a thread, and has no name of its own */
    bool has_reported_below; /* its gains include those of a smaller point that has been reported */
    bool is_point;
    guint point; /* the index, plus one, of the nearest path from itself upwards that `is_point`; or 0 */
};

struct search {
    const struct path_history *history;
    struct path_state *states;
    guint last; /* the index of the latest scan */
    double least_seconds;
    GArray *found;
};

static void candidate_clear(gpointer pointer)
{
    struct candidate *candidate = pointer;
    g_clear_pointer(&candidate->point.series, g_array_unref);
    g_clear_pointer(&candidate->samples, g_array_unref);
}

GArray *candidates_new(void)
{
    GArray *candidates = g_array_new(FALSE, FALSE, sizeof(struct candidate));
    g_array_set_clear_func(candidates, candidate_clear);
    return candidates;
}

static double gain_of(const struct path_record *record, enum measure measure)
{
    return record->latest[measure] - path_record_value(record, 0, measure);
}

/* Freed addresses are reused at once, so a variable that is rebound in every step often shows the same one.
 */
static bool is_replaced(const struct path_state *state)
{
    return state->record->replacements && 4 * state->record->replacements >= state->record->comparisons;
}

static double *gains_of(const struct search *search, struct path_state *state)
{
    return state->gains = state->gains ? state->gains : g_new0(double, search->last + 1);
}

static void add_own_gains(const struct search *search, struct path_state *state)
{
    const struct path_record *record = state->record;
    bool is_smoothed = record->latest[MEASURE_LONGEST] >= SMOOTHED_LENGTH_MIN;
    enum measure measure = is_smoothed ? MEASURE_LENGTH : MEASURE_BYTES;
    double scale = is_smoothed ? record->latest[MEASURE_BYTES] / record->latest[MEASURE_LENGTH] : 1;
    for (guint scan = 0; record->values && scan <= search->last; scan++)
        gains_of(search, state)[scan] += scale * (record->values[scan][measure] - record->latest[measure]);
}

/*
 * A scan misses the items that a full cache replaces while it is being read, and a few scans in a row can
 * each miss fewer. Where the container is no longer than before and has no room to repeat the rise in their
 * number, this scales each scan's size to the latest number. Items that get larger still show.
 */
static void allow_for_missed_items(const struct search *search, struct path_state *state)
{
    if (!state->gains || !state->size->is_item || state->size->parent == NO_PARENT)
        return;
    const struct path_record *record = state->record, *container = search->states[state->size->parent].record;
    double length = container->latest[MEASURE_LENGTH], count = record->latest[MEASURE_COUNT],
           least = (1 - MISSED_ITEMS_SHARE_MAX) * length, bytes = (double)state->size->tree_bytes;
    if (count > length || gain_of(container, MEASURE_LENGTH) >= 1 ||
        length - count > gain_of(record, MEASURE_COUNT) ||
        path_record_value(record, 0, MEASURE_COUNT) < least)
        return;
    for (guint scan = 0; scan <= search->last; scan++) {
        double found = path_record_value(record, scan, MEASURE_COUNT);
        if (found >= least && found < count)
            state->gains[scan] = (bytes + state->gains[scan]) * count / found - bytes;
    }
}

static void append_point(GArray *series, int64_t ms, double value)
{
    int64_t rounded = llround(value);
    ms = series->len ? MAX(ms, series_last(series)->end_ms + 1) : ms;
    g_array_append_vals(series, &(struct point){ms, rounded, rounded, rounded}, 1);
}

static int64_t time_of_scan(const struct search *search, const struct path_record *record, guint scan)
{
    return search->history->times_ms[scan] + llround(path_record_value(record, scan, MEASURE_DELAY));
}

static GArray *series_of_measure(const struct search *search, const struct path_record *record,
                                 enum measure measure)
{
    GArray *series = g_array_new(FALSE, FALSE, sizeof(struct point));
    for (guint scan = 0; scan <= search->last; scan++)
        append_point(series, time_of_scan(search, record, scan), path_record_value(record, scan, measure));
    return series;
}

/* Returns whether the path's growth is to be explained by a path above it. */
static bool passes_growth_up(const struct search *search, const struct path_state *state)
{
    const struct path_record *record = state->record;
    if (state->size->parent == NO_PARENT)
        return false;
    if (state->size->is_native || state->size->is_in_table ||
        (state->is_inside_replaced && is_replaced(state)))
        return true;
    double new_objects = gain_of(record, MEASURE_COUNT), bytes = state->gains ? -state->gains[0] : 0;
    if (new_objects < 1 || (!state->size->is_item && state->size->count <= 1))
        return false;
    /* The new objects may be much larger than the old ones, or the old ones may be growing themselves. */
    g_autoptr(GArray) counts = series_of_measure(search, record, MEASURE_COUNT),
                      longest = series_of_measure(search, record, MEASURE_LONGEST);
    bool gets_more = trend_per_second(counts) > 0, gets_longer = trend_per_second(longest) > 0;
    if (gets_more != gets_longer)
        return gets_more;
    return new_objects / record->latest[MEASURE_COUNT] * (double)state->size->tree_bytes >=
           EXPLAINED_SHARE_MIN * bytes;
}

static double bytes_per_item(const struct path_state *state)
{
    double items = gain_of(state->record, MEASURE_LENGTH), bytes = state->gains ? -state->gains[0] : 0;
    return items >= 1 && bytes > 0
               ? bytes / items
               : (double)state->size->tree_bytes / fmax(state->record->latest[MEASURE_LENGTH], 1);
}

static double items_since_scan(const struct search *search, const struct path_record *record)
{
    const struct point *reading = record->lengths ? series_last(record->lengths) : NULL;
    return reading && reading->end_ms >= time_of_scan(search, record, search->last)
               ? (double)(reading->mean - record->resolved_length)
               : 0;
}

/* Returns a new series of the path's size at each scan up to `last`, and then as its length suggests. */
static GArray *series_with_scans(const struct search *search, const struct path_state *state, guint last)
{
    GArray *series = g_array_new(FALSE, FALSE, sizeof(struct point));
    double bytes = (double)state->size->tree_bytes;
    for (guint scan = 0; scan <= last; scan++)
        append_point(series, time_of_scan(search, state->record, scan),
                     fmax(bytes + (state->gains ? state->gains[scan] : 0), 0));
    const GArray *lengths = state->record->lengths;
    int64_t gap_ms =
        lengths ? (series_last(lengths)->end_ms - series_last(series)->end_ms) / READINGS_MAX : 0;
    gap_ms = MAX(gap_ms, READING_GAP_MS_MIN);
    for (guint i = 0; lengths && i < lengths->len; i++) {
        const struct point *reading = series_point(lengths, i);
        bool is_last = i + 1 == lengths->len;
        if (reading->end_ms - series_last(series)->end_ms >= (is_last ? READING_GAP_MS_MIN : gap_ms))
            append_point(
                series, reading->end_ms,
                fmax(bytes + bytes_per_item(state) * (double)(reading->mean - state->record->resolved_length),
                     0));
    }
    return series;
}

/*
 * Returns a new series of the path's size. Early in a run, a scan can take the place of several readings and
 * leave too few measurements, which would take back a verdict. The readings then stay in place of that scan.
 */
static GArray *series_of_path(const struct search *search, const struct path_state *state)
{
    for (guint scans = search->last + 1; state->record->lengths && scans; scans--) {
        g_autoptr(GArray) series = series_with_scans(search, state, scans - 1);
        if (trend_can_show(series->len, series_last(series)->end_ms - series_point(series, 0)->end_ms))
            return g_steal_pointer(&series);
    }
    return series_with_scans(search, state, search->last);
}

static double seconds_of(const GArray *series)
{
    return (double)(series_last(series)->end_ms - series_point(series, 0)->end_ms) / 1000;
}

static void describe_container(const struct search *search, const struct path_state *state,
                               struct accumulation *point)
{
    const struct path_record *record = state->record;
    if (gain_of(record, MEASURE_LENGTH) + items_since_scan(search, record) < 1)
        return;
    point->items = llround(record->latest[MEASURE_LENGTH] + items_since_scan(search, record));
    point->items_per_second = point->bytes_per_second / bytes_per_item(state);
    double bound = (double)state->size->bound * (double)state->size->count;
    if (bound && bound < 0x1p40) {
        point->bound_items = MAX((int64_t)bound, point->items);
        point->bound_bytes =
            point->bytes +
            llround(fmin((double)(point->bound_items - point->items) * bytes_per_item(state), 0x1p50));
    }
}

/* Takes the series. */
static void add_candidate(struct search *search, struct path_state *state, GArray *series, double rate)
{
    const struct path_size *size = state->size;
    const struct path_record *record = state->record;
    const struct process_sizes *sizes = search->history->sizes;
    int64_t gained_bytes = series_last(series)->mean - series_point(series, 0)->mean;
    struct accumulation point = {
        .program = sizes->program,
        .expression = record->expression ? record->expression : size->expression,
        .holder = size->holder,
        .hold = size->hold,
        .verdict = rate ? VERDICT_GROWING : VERDICT_INCONCLUSIVE,
        .processes = 1,
        .pid = sizes->pid,
        .rank = sizes->rank,
        .type = size->type ? size->type : "",
        .item_type = "",
        .bytes = series_last(series)->mean,
        .gained_bytes = gained_bytes,
        .bytes_per_second = rate ? rate : (double)gained_bytes / seconds_of(series),
        .is_rebound = size->count == 1 && is_replaced(state) && record->variable.address,
        .is_local = size->is_local,
        .series = series,
    };
    describe_container(search, state, &point);
    struct watched_word word = point.items && !point.is_rebound                 ? record->length_word
                               : record->graph.address && !record->replacements ? record->graph
                                                                                : record->variable;
    struct candidate candidate = {
        point, size->id, word, sizes, g_array_new(FALSE, FALSE, sizeof(struct path_sample)), 0};
    g_array_append_val(search->found, candidate);
    state->is_point = true;
}

/* A local variable that only the latest scan found is most likely part of a call that is about to return. */
static bool is_passing(const struct search *search, const struct path_state *state)
{
    return state->size->is_local && search->last >= 2 &&
           !path_record_value(state->record, search->last - 1, MEASURE_COUNT);
}

/*
 * A step of a job builds graphs and buffers and frees them again, and a stale pointer can lead to those from
 * anywhere. So native memory makes a suspect only if it has risen in each of the last scans.
 */
static bool is_native_noise(const struct path_state *state, const GArray *series, double gain)
{
    bool has_fallen = false;
    for (guint i = MAX(series->len, NATIVE_RISES_MIN + 1) - NATIVE_RISES_MIN; i < series->len; i++)
        has_fallen |= (double)(series_point(series, i)->mean - series_point(series, i - 1)->mean) <
                      gain / series->len / 4;
    return has_fallen && state->native_gain > gain / 2 && gain_of(state->record, MEASURE_LENGTH) < 1;
}

static bool has_deep_fall(const GArray *series, double gain)
{
    bool has_any = false;
    for (guint i = 1; i < series->len; i++)
        has_any |= (double)(series_point(series, i - 1)->mean - series_point(series, i)->mean) >
                   NOISY_FALL_SHARE * gain;
    return has_any;
}

/*
 * Judges a path that keeps its growth, and returns whether its parent should get that growth all the same.
 * That is so for a steady rise that is too slow to be a leak, because many of them together can be one.
 */
static bool judge_path(struct search *search, struct path_state *state)
{
    const struct path_record *record = state->record;
    g_autoptr(GArray) series = series_of_path(search, state);
    double gain = (double)(series_last(series)->mean - series_point(series, 0)->mean);
    /* Objects that are made during a scan are charged to such roots, so their size is mostly noise. */
    if (state->size->is_unnamed && gain < (state->size->is_library ? LIBRARY_BYTES_MIN : LEAK_BYTES_MIN))
        return false;
    if (state->received_bytes && gain < fmin(MOVE_ERROR_SHARE * state->received_bytes, MOVE_ERROR_BYTES_MAX))
        return false;
    if (state->is_in_unnamed && gain < LEAK_BYTES_MIN && has_deep_fall(series, gain))
        return false;
    bool was_emptied = record->resolved_length < 2 * record->emptied_from;
    double rate = was_emptied || seconds_of(series) < search->least_seconds ? 0 : trend_per_second(series);
    if (rate && gain >= GAINED_BYTES_MIN && (is_leak_sized(rate, gain) || !state->has_reported_below))
        add_candidate(search, state, g_steal_pointer(&series), rate);
    else if (!rate && !was_emptied && gain >= SUSPECTED_BYTES_MIN && trend_is_at_new_height(series) &&
             !is_passing(search, state) && !is_native_noise(state, series, gain))
        add_candidate(search, state, g_steal_pointer(&series), 0);
    return rate && !is_leak_sized(rate, gain);
}

static void visit_path(struct search *search, struct path_state *state)
{
    add_own_gains(search, state);
    allow_for_missed_items(search, state);
    state->native_gain += state->size->is_native ? gain_of(state->record, MEASURE_BYTES) : 0;
    state->received_bytes += state->record->received_bytes;
    if (!state->gains && !state->record->lengths)
        return;
    if (!passes_growth_up(search, state) && !judge_path(search, state))
        return;
    if (state->size->parent == NO_PARENT || !state->gains)
        return;
    struct path_state *parent = &search->states[state->size->parent];
    parent->native_gain += state->native_gain;
    parent->received_bytes += state->received_bytes;
    parent->has_reported_below |= state->is_point || state->has_reported_below;
    for (guint scan = 0; scan <= search->last; scan++)
        gains_of(search, parent)[scan] += state->gains[scan];
}

static struct candidate *candidate_of(const struct search *search, const struct path_state *state)
{
    for (guint i = 0; state->point && i < search->found->len; i++) {
        struct candidate *candidate = &g_array_index(search->found, struct candidate, i);
        if (candidate->id == search->states[state->point - 1].size->id)
            return candidate;
    }
    return NULL;
}

/* Adds a path's objects to the counts by type. `weights` has the bytes that each type has gained. */
static void count_type(struct accumulation *point, double *weights, const struct path_state *state)
{
    struct type_count more = {state->size->type, state->size->count,
                              llround(gain_of(state->record, MEASURE_COUNT)), state->size->is_graph_node};
    double weight = gain_of(state->record, MEASURE_BYTES) + 1;
    int at = 0;
    while (at < COUNTED_TYPES_MAX - 1 && point->types[at].count &&
           !g_str_equal(point->types[at].type, more.type))
        at++;
    if (point->types[at].count && g_str_equal(point->types[at].type, more.type)) {
        more = (struct type_count){more.type, more.count + point->types[at].count,
                                   more.gained + point->types[at].gained, more.is_graph_node};
        weight += weights[at];
    } else if (point->types[at].count && weight <= weights[at]) {
        return;
    }
    for (; at && weight > weights[at - 1]; at--) {
        point->types[at] = point->types[at - 1];
        weights[at] = weights[at - 1];
    }
    point->types[at] = more;
    weights[at] = weight;
}

/* What add_contents() has added up for one candidate. */
struct contents {
    double weights[COUNTED_TYPES_MAX];
    int64_t item_bytes;
    double graph_gain, new_nodes, estimated_gain;
};

static void add_path_to(struct accumulation *point, struct contents *contents, const struct search *search,
                        const struct path_state *state)
{
    const struct path_size *size = state->size;
    double gain = search->last ? gain_of(state->record, MEASURE_BYTES) : (double)size->bytes;
    contents->graph_gain += size->is_in_graph ? gain : 0;
    contents->estimated_gain += size->is_estimated ? gain : 0;
    contents->new_nodes += size->is_graph_node ? gain_of(state->record, MEASURE_COUNT) : 0;
    point->graph_nodes += size->is_graph_node ? size->count : 0;
    bool has_grown = gain_of(state->record, MEASURE_COUNT) >= 1 || (!search->last && size->count > 1);
    if (state->is_point || !has_grown || (size->is_native && !size->is_graph_node))
        return;
    point->has_small_views |= size->has_small_views && gain >= (double)point->gained_bytes / 4;
    count_type(point, contents->weights, state);
    if (size->is_item && size->parent + 1 == state->point && size->tree_bytes > contents->item_bytes) {
        point->item_type = size->type;
        contents->item_bytes = size->tree_bytes;
    }
}

/* The shares are of the gain up to the last scan, or of the whole size if there has been only one scan. */
static void set_native_shares(struct accumulation *point, const struct contents *contents,
                              const struct path_state *state)
{
    double gain = fmax(state->gains ? -state->gains[0] : (double)state->size->tree_bytes, 1);
    point->graph_nodes = contents->graph_gain >= GRAPH_SHARE_MIN * gain ? point->graph_nodes : 0;
    point->graph_nodes_per_second =
        point->graph_nodes ? fmax(contents->new_nodes, 0) * point->bytes_per_second / gain : 0;
    point->estimated_bytes =
        llround(CLAMP(contents->estimated_gain / gain, 0, 1) * (double)point->gained_bytes);
}

/* Gives each candidate the types and samples of the paths that lie below it and below no other point. */
static void add_contents(struct search *search)
{
    const struct process_sizes *sizes = search->history->sizes;
    struct candidate *candidates = (struct candidate *)search->found->data;
    struct contents contents[CANDIDATES_MAX] = {0};
    for (guint i = 0; i < sizes->paths->len; i++) {
        struct path_state *state = &search->states[i];
        state->point = state->is_point                    ? i + 1
                       : state->size->parent == NO_PARENT ? 0
                                                          : search->states[state->size->parent].point;
        struct candidate *candidate = candidate_of(search, state);
        if (candidate)
            add_path_to(&candidate->point, &contents[candidate - candidates], search, state);
    }
    for (guint i = 0; i < search->found->len; i++)
        set_native_shares(
            &candidates[i].point, &contents[i],
            &search->states[process_sizes_find(sizes, candidates[i].id) - process_sizes_path(sizes, 0)]);
    for (guint i = 0; i < sizes->samples->len; i++) {
        const struct path_sample *sample = &g_array_index(sizes->samples, struct path_sample, i);
        struct candidate *candidate = candidate_of(search, &search->states[sample->path]);
        if (candidate)
            g_array_append_vals(candidate->samples, sample, 1);
    }
    for (guint i = 0; i < sizes->descriptors->len; i++) {
        uint32_t path = g_array_index(sizes->descriptors, struct path_descriptor, i).path;
        struct candidate *candidate = candidate_of(search, &search->states[path]);
        if (candidate)
            candidate->descriptors++;
    }
}

/* A slow rise below a leak is part of that leak, which has been given its bytes. */
static void drop_included_points(struct search *search)
{
    const struct process_sizes *sizes = search->history->sizes;
    for (guint i = search->found->len; i-- > 0;) {
        const struct candidate *candidate = &g_array_index(search->found, struct candidate, i);
        const struct accumulation *point = &candidate->point;
        if (point->verdict != VERDICT_GROWING ||
            is_leak_sized(point->bytes_per_second, (double)point->gained_bytes))
            continue;
        struct path_state *state =
            &search->states[process_sizes_find(sizes, candidate->id) - process_sizes_path(sizes, 0)];
        uint32_t above = state->size->parent;
        while (above != NO_PARENT && search->states[above].has_reported_below &&
               !search->states[above].is_point)
            above = search->states[above].size->parent;
        if (above != NO_PARENT && search->states[above].has_reported_below) {
            state->is_point = false;
            g_array_remove_index(search->found, i);
        }
    }
}

static int faster_first(gconstpointer left, gconstpointer right)
{
    double a = ((const struct candidate *)left)->point.bytes_per_second,
           b = ((const struct candidate *)right)->point.bytes_per_second;
    return (a < b) - (a > b);
}

/* A point that is only suspected ranks with the smallest leaks, so that it cannot push a leak off the list.
 */
static int most_severe_first(gconstpointer left, gconstpointer right)
{
    const struct accumulation *a = left, *b = right;
    bool is_a_leak =
             a->verdict == VERDICT_GROWING && is_leak_sized(a->bytes_per_second, (double)a->gained_bytes),
         is_b_leak =
             b->verdict == VERDICT_GROWING && is_leak_sized(b->bytes_per_second, (double)b->gained_bytes);
    return is_a_leak != is_b_leak ? is_b_leak - is_a_leak : faster_first(left, right);
}

void search_history(const struct path_history *history, double least_seconds, GArray *candidates)
{
    const struct process_sizes *sizes = history->sizes;
    g_autofree struct path_state *states = g_new0(struct path_state, sizes->paths->len);
    g_autoptr(GArray) found = candidates_new();
    struct search search = {history, states, history->scans - 1, least_seconds, found};
    for (guint i = 0; i < sizes->paths->len; i++) {
        const struct path_size *size = process_sizes_path(sizes, i);
        const struct path_state *parent = size->parent < i ? &states[size->parent] : NULL;
        states[i] = (struct path_state){
            size, path_history_record(history, size->id),
            .is_in_unnamed =
                parent ? parent->is_in_unnamed && size->is_item : size->is_unnamed && !size->is_library,
            .is_inside_replaced =
                parent && (parent->is_inside_replaced ||
                           (process_sizes_path(sizes, size->parent)->count == 1 && is_replaced(parent)))};
    }
    for (guint i = sizes->paths->len; i-- > 0;)
        visit_path(&search, &states[i]);
    drop_included_points(&search);
    g_array_sort(found, most_severe_first);
    g_array_set_size(found, MIN(found->len, CANDIDATES_MAX));
    add_contents(&search);
    for (guint i = 0; i < sizes->paths->len; i++)
        g_free(states[i].gains);
    g_array_append_vals(candidates, found->data, found->len);
    g_array_set_clear_func(found, NULL);
}
