#include "leaks/leaks.h"

#include <math.h>

#include "leaks/resource_leaks.h"

/* A line's growth is that of its holders if the scan found this share of its sampled blocks. */
#define FOUND_SHARE_MIN 0.5
/* Pools have free blocks and the objects of other lines, so less is found of them. */
#define FOUND_SHARE_OF_POOLS_MIN 0.25
/* Objects that are being moved look unreachable, so more of them must pile up before they count. */
#define FOREIGN_BYTES_MIN (1 << 20)
/* Garbage waits for the collector, which can take minutes. It is a leak only when it has become this large.
 */
#define GARBAGE_BYTES_MIN (256 << 20)
/* Less free heap than this is within the error of the page poll. */
#define PINNED_BYTES_MIN (1 << 20)

static double rate_of(const struct line *line)
{
    return line->timeline->finding.bytes_per_second;
}

static struct source_line place_of(const struct line *line)
{
    return source_line_of(line->key.frame, line->timeline->source);
}

/* Returns the bytes of the line that the scan found under the point. */
static int64_t bytes_under(const struct accumulation *point, const struct line *line)
{
    struct source_line place = place_of(line);
    for (int i = 0; i < ALLOCATING_LINES_MAX; i++) {
        if (point->lines[i].bytes && source_line_equal(&point->lines[i].at, &place))
            return point->lines[i].bytes;
    }
    return 0;
}

/* Too few scans cannot show a trend, but a sampled line that fills the point at the same rate can. */
static bool is_confirmed_by_line(const struct accumulation *point, const GPtrArray *lines)
{
    for (guint i = 0; i < lines->len && line_verdict(lines->pdata[i]) == VERDICT_GROWING; i++) {
        const struct line *line = lines->pdata[i];
        double ratio = rate_of(line) / point->bytes_per_second;
        if (bytes_under(point, line) >= point->gained_bytes / 2 && is_within_factor(ratio, SAME_RATE_FACTOR))
            return true;
    }
    return false;
}

static bool is_leak(const struct snapshot *snapshot, const struct accumulation *point, const GPtrArray *lines)
{
    int64_t least_bytes = point->hold == HOLD_CYCLE     ? GARBAGE_BYTES_MIN
                          : point->hold == HOLD_FOREIGN ? FOREIGN_BYTES_MIN
                                                        : 0;
    return point->gained_bytes >= least_bytes && !stops_in_time(snapshot, point) &&
           (point->verdict == VERDICT_GROWING || is_confirmed_by_line(point, lines));
}

/*
 * A point keeps only its largest lines. Returns the share of any line that the last whole scan found under
 * the holder of this point, if that is growing.
 */
static double share_under_holder(const struct accumulation *point, const struct line *line)
{
    return point->verdict == VERDICT_GROWING && g_strcmp0(line->timeline->held_by, point->holder) == 0
               ? line->timeline->held_share
               : 0;
}

/* Returns the leak that has the most of the line's blocks, or NULL if the scan found none under a leak. */
static struct leak *leak_with_blocks(const GArray *leaks, const struct line *line)
{
    struct leak *best = NULL;
    for (guint i = 0; i < leaks->len; i++) {
        struct leak *leak = leak_at(leaks, i);
        if (leak->point && bytes_under(leak->point, line) > (best ? bytes_under(best->point, line) : 0))
            best = leak;
    }
    for (guint i = 0; i < leaks->len && !best; i++) {
        if (leak_at(leaks, i)->point && share_under_holder(leak_at(leaks, i)->point, line) >= FOUND_SHARE_MIN)
            best = leak_at(leaks, i);
    }
    return best;
}

static bool is_in_any_point(const struct snapshot *snapshot, const struct line *line)
{
    for (guint i = 0; i < snapshot->accumulations->len; i++) {
        const struct accumulation *point = accumulation_at(snapshot->accumulations, i);
        if (bytes_under(point, line) && (point->bound_items || point->hold != HOLD_REFERENCE))
            return true;
    }
    return false;
}

/* The points can come from quick scans, which are more recent than the last whole one. */
static double found_share(const struct snapshot *snapshot, const struct line *line)
{
    double bytes = 0, share = line->timeline->stats.found_share;
    for (guint i = 0; i < snapshot->accumulations->len; i++) {
        bytes += (double)bytes_under(accumulation_at(snapshot->accumulations, i), line);
        share = fmax(share, share_under_holder(accumulation_at(snapshot->accumulations, i), line));
    }
    return fmax(share, fmin(bytes / fmax(line->timeline->finding.bytes, 1), 1));
}

/* Returns whether the scans have measured the line's bytes, and so have the last word on them. */
static bool is_settled_by_scans(const struct snapshot *snapshot, const GArray *leaks, const struct line *line)
{
    double least = line->key.kind == KIND_POOLED_OBJECTS ? FOUND_SHARE_OF_POOLS_MIN : FOUND_SHARE_MIN;
    return found_share(snapshot, line) >= least &&
           (snapshot->scanned_seconds || leak_with_blocks(leaks, line) || is_in_any_point(snapshot, line));
}

/* Returns the part of a point's rate that can be the line's pages, which no sampled block accounts for. */
static double rate_in_pages(const struct accumulation *point, const struct line *line)
{
    double sampled = 0;
    for (int i = 0; line->key.kind != KIND_UNTRACKED_HEAP && i < ALLOCATING_LINES_MAX; i++)
        sampled += (double)point->lines[i].bytes;
    return point->bytes_per_second * fmax(1 - sampled / fmax((double)point->gained_bytes, 1), 0);
}

/*
 * Returns whether the leaks' holders and the filling caches have already counted the line's pages, as they
 * have when tensors are in shared memory. `*closest` is then the leak whose rate is most like theirs, or
 * NULL.
 */
static bool are_pages_counted(const struct snapshot *snapshot, const GArray *leaks, const struct line *line,
                              struct leak **closest)
{
    enum kind kind = line->key.kind;
    if (kind_is_allocated(kind) || kind == KIND_COPY_ON_WRITE || kind == KIND_KEPT)
        return false;
    double rate = 0, highest = 0;
    *closest = NULL;
    for (guint i = 0; i < leaks->len; i++) {
        double own = leak_at(leaks, i)->point ? rate_in_pages(leak_at(leaks, i)->point, line) : 0;
        double likeness = fmin(own, rate_of(line)) / fmax(own, rate_of(line));
        *closest = likeness > highest ? leak_at(leaks, i) : *closest;
        highest = fmax(highest, likeness);
        rate += own;
    }
    for (guint i = 0; i < snapshot->accumulations->len; i++) {
        const struct accumulation *point = accumulation_at(snapshot->accumulations, i);
        rate += stops_in_time(snapshot, point) ? rate_in_pages(point, line) : 0;
    }
    return rate >= rate_of(line) / SAME_RATE_FACTOR;
}

/* Returns the leak that the line's bytes must be added to: native memory behind its objects, or another kind.
 */
static struct leak *leak_with_same_cause(const struct snapshot *snapshot, const GArray *leaks,
                                         const struct line *line)
{
    struct source_line place = place_of(line);
    for (guint i = 0; i < leaks->len; i++) {
        struct leak *leak = leak_at(leaks, i);
        if (leak->resource && source_line_equal(&leak->resource->created_at, &place))
            return leak;
        if (!leak_with_blocks(leaks, line) &&
            line_has_block_for_each_thread(snapshot, line, leak->resources[RESOURCE_THREADS]))
            return leak;
        if (leak->point
                ? bytes_under(leak->point, line) || source_line_equal(&leak->point->kept_at.at, &place)
                : leak->line && line->key.frame && line->key.frame == leak->line->key.frame)
            return leak;
    }
    return NULL;
}

/*
 * A holder can be measured by its length alone, after one scan that came before any sample. Its blocks are
 * then those of a line that grows at its rate. Returns such a leak, or NULL.
 */
static struct leak *leak_without_blocks(const GArray *leaks, const struct line *line)
{
    for (guint i = 0; i < leaks->len && kind_is_allocated(line->key.kind); i++) {
        struct leak *leak = leak_at(leaks, i);
        double ratio = rate_of(line) / leak->bytes_per_second;
        if (leak->point && !leak->line && !leak->resource && !leak->point->lines[0].bytes &&
            is_within_factor(ratio, CLOSE_RATE_FACTOR))
            return leak;
    }
    return NULL;
}

static void join_line(struct leak *leak, struct line *line, double new_share)
{
    line->role = leak->point || leak->line || leak->resource ? LINE_IS_PART_OF_LEAK : LINE_IS_LEAK;
    leak->line = leak->line ? leak->line : line;
    leak->bytes += new_share * line->timeline->finding.bytes;
    leak->bytes_per_second += new_share * rate_of(line);
}

static void add_allocating_line(struct leak *leak, const struct line *line, double share)
{
    if (line->key.frame && line->key.frame->path)
        allocating_lines_add(leak->allocated_at,
                             (struct allocating_line){place_of(line),
                                                      llround(share * line->timeline->finding.bytes),
                                                      line->key.kind == KIND_POOLED_OBJECTS});
}

/*
 * Pages are copied whenever a process forks, and free heap comes and goes, so those count as a leak only in a
 * job whose total keeps growing.
 */
static bool can_be_leak(const struct snapshot *snapshot, const struct line *line)
{
    /* Small objects that the scans did not find are in CPython's free lists, which take minutes to fill. */
    if ((line->key.kind == KIND_POOLED_OBJECTS || line->key.kind == KIND_OBJECTS) &&
        snapshot->scanned_seconds)
        return line->timeline->finding.bytes >= FOREIGN_BYTES_MIN;
    if (line->key.kind != KIND_COPY_ON_WRITE && line->key.kind != KIND_KEPT)
        return true;
    return snapshot->forecast.bytes_per_second && line->timeline->finding.bytes >= LEAK_BYTES_MIN &&
           (line->key.kind == KIND_KEPT || line->workers == line->processes);
}

static void add_line(const struct snapshot *snapshot, GArray *leaks, struct line *line)
{
    struct leak *leak = leak_with_blocks(leaks, line);
    if (is_settled_by_scans(snapshot, leaks, line)) {
        line->role = LINE_IS_EXPLAINED;
        if (leak)
            join_line(leak, line, 0);
        return;
    }
    if (are_pages_counted(snapshot, leaks, line, &leak)) {
        line->role = LINE_IS_EXPLAINED;
        if (leak) {
            join_line(leak, line, 0);
            add_allocating_line(leak, line, fmin(leak->bytes / fmax(line->timeline->finding.bytes, 1), 1));
        }
        return;
    }
    if (!leak_with_blocks(leaks, line) && (leak = leak_without_blocks(leaks, line))) {
        join_line(leak, line, 0);
        add_allocating_line(leak, line, 1);
        return;
    }
    if (!can_be_leak(snapshot, line))
        return;
    leak = leak_with_same_cause(snapshot, leaks, line);
    leak = leak ? leak : leaks_append(leaks);
    double new_share = leak->point || leak->resources[RESOURCE_THREADS] ? 1 - found_share(snapshot, line) : 1;
    join_line(leak, line, new_share);
    add_allocating_line(leak, line, new_share);
}

/* Beside a full cache with blocks of the same size, sampling takes a leak for a cache. The scans do not. */
static void note_if_leaking(const GArray *leaks, struct line *line)
{
    const struct leak *leak = line_verdict(line) == VERDICT_LEVELLED ? leak_with_blocks(leaks, line) : NULL;
    if (leak && (double)bytes_under(leak->point, line) >= FOUND_SHARE_MIN * line->timeline->finding.bytes)
        line->role = LINE_IS_PART_OF_LEAK;
}

static bool is_in_heap(const struct leak *leak)
{
    if (leak->point)
        return !leak->line || leak->line->key.kind != KIND_SHARED_MEMORY;
    return leak->line && kind_is_allocated(leak->line->key.kind);
}

/* Shares the free heap among the leaks by their rates. Returns false if there is no leak in the heap. */
static bool pin_free_heap(const GArray *leaks, struct line *free_heap)
{
    double rate = 0;
    for (guint i = 0; i < leaks->len; i++)
        rate += is_in_heap(leak_at(leaks, i)) ? leak_at(leaks, i)->bytes_per_second : 0;
    for (guint i = 0; i < leaks->len; i++) {
        struct leak *leak = leak_at(leaks, i);
        if (is_in_heap(leak) && leak->bytes_per_second)
            leak->pinned_bytes = free_heap->timeline->finding.bytes * leak->bytes_per_second / rate;
    }
    free_heap->role = rate ? LINE_IS_PART_OF_LEAK : free_heap->role;
    return rate > 0;
}

static void drop_small_leaks(GArray *leaks)
{
    for (guint i = leaks->len; i-- > 0;) {
        const struct leak *leak = leak_at(leaks, i);
        if (leak->resource || is_leak_sized(leak->bytes_per_second, leak->bytes))
            continue;
        if (leak->line)
            ((struct line *)leak->line)->role = LINE_IS_ALONE;
        g_array_remove_index(leaks, i);
    }
}

static bool has_weak_references(const struct accumulation *point)
{
    return g_str_has_prefix(point->item_type, "weakref") || g_str_equal(point->item_type, "KeyedRef");
}

bool point_follows_from(const struct accumulation *point, const struct accumulation *cause)
{
    /* asyncio and logging keep a weak reference to each task and handler for as long as it lives. */
    if (!cause || !cause->items)
        return false;
    double ratio = point->items_per_second / cause->items_per_second;
    return is_within_factor(ratio, CLOSE_RATE_FACTOR) && has_weak_references(point) &&
           !has_weak_references(cause) && g_str_equal(point->program, cause->program);
}

static void add_points(const struct snapshot *snapshot, GArray *leaks, const GPtrArray *lines)
{
    for (enum hold hold = 0; hold < HOLDS; hold++) {
        for (guint i = 0; i < snapshot->accumulations->len; i++) {
            const struct accumulation *point = accumulation_at(snapshot->accumulations, i);
            if (point->hold != hold || !is_leak(snapshot, point, lines) ||
                point_is_part_of_tasks(snapshot, point))
                continue;
            guint at = 0;
            while (at < leaks->len && !point_follows_from(point, leak_at(leaks, at)->point))
                at++;
            if (at == leaks->len)
                g_array_append_vals(leaks, &(struct leak){.point = point}, 1);
            leak_add_point(leak_at(leaks, at), point);
        }
    }
}

static int faster_first(gconstpointer left, gconstpointer right)
{
    double a = ((const struct leak *)left)->bytes_per_second,
           b = ((const struct leak *)right)->bytes_per_second;
    return (a < b) - (a > b);
}

GArray *leaks_find(const struct snapshot *snapshot, GPtrArray *lines)
{
    GArray *leaks = g_array_new(FALSE, FALSE, sizeof(struct leak));
    add_points(snapshot, leaks, lines);
    add_resource_leaks(snapshot, leaks);
    struct line *free_heap = NULL;
    for (guint i = 0; i < lines->len && line_verdict(lines->pdata[i]) <= VERDICT_LEVELLED; i++) {
        struct line *line = lines->pdata[i];
        if (line_is_part_of_tasks(snapshot, line))
            line->role = LINE_IS_PART_OF_LEAK;
        else if (line_verdict(line) > VERDICT_INCONCLUSIVE)
            note_if_leaking(leaks, line);
        else if (line->key.kind == KIND_KEPT)
            free_heap = line->timeline->finding.bytes >= PINNED_BYTES_MIN ? line : NULL;
        else if (line_verdict(line) == VERDICT_GROWING)
            add_line(snapshot, leaks, line);
        else if (is_settled_by_scans(snapshot, leaks, line))
            line->role = leak_with_blocks(leaks, line) ? LINE_IS_PART_OF_LEAK : LINE_IS_EXPLAINED;
    }
    add_mapped_file_leaks(snapshot, leaks);
    drop_small_leaks(leaks);
    if (free_heap && !pin_free_heap(leaks, free_heap) && line_verdict(free_heap) == VERDICT_GROWING)
        add_line(snapshot, leaks, free_heap);
    g_array_sort(leaks, faster_first);
    return leaks;
}
