#include "cli/time_ranges.h"

#include <math.h>

#include "base/log.h"
#include "base/units.h"
#include "profile/difference.h"
#include "profile/merge.h"
#include "recording/history.h"

#define PERIODS_MAX 12
/* All the ranges together may have about this many stacks and reference paths, which bounds time and size. */
#define ROWS_MAX 1200000
#define ROWS_FOR_REST_OF_REPORT 3000

struct time_ranges {
    struct report_ranges ranges;
    const GArray *runs;
    struct stack_table *stacks;
    GPtrArray *bases; /* for each moment and then each run, its snapshot; NULL at the first and last moment */
    GPtrArray *files; /* the struct snapshot_file of each of those */
    unsigned loaded;
};

static const struct reported_run *run_at(const GArray *runs, guint index)
{
    return &g_array_index(runs, struct reported_run, index);
}

static double start_seconds(const struct reported_run *run)
{
    return run->base ? run->base->watched_seconds : 0;
}

/* Runs are lined up at their ends, as their timelines are. Returns NULL if no file is within `slack`. */
static const struct snapshot_file *nearest_file(const struct reported_run *run, double seconds_to_end,
                                                double slack)
{
    const struct snapshot_file *best = NULL;
    double wanted = start_seconds(run) + run->last->watched_seconds - seconds_to_end;
    for (guint i = 0; i < run->history->len; i++) {
        const struct snapshot_file *file = history_file(run->history, i);
        if (fabs(file->seconds - wanted) < slack && file->seconds > start_seconds(run) + 0.05) {
            slack = fabs(file->seconds - wanted);
            best = file;
        }
    }
    return best;
}

static unsigned affordable_periods(const GArray *runs)
{
    double rows = ROWS_FOR_REST_OF_REPORT;
    for (guint i = 0; i < runs->len; i++) {
        const struct snapshot *last = run_at(runs, i)->last;
        rows += last->entries->len + (last->holders ? last->holders->paths->len : 0);
    }
    unsigned periods = PERIODS_MAX;
    while (periods > 2 && rows * periods * (periods + 1) / 2 > ROWS_MAX)
        periods--;
    return periods;
}

static void add_bare_moment(struct time_ranges *all, double seconds)
{
    g_array_append_val(all->ranges.seconds, seconds);
    g_ptr_array_set_size(all->bases, (int)(all->bases->len + all->runs->len));
    g_ptr_array_set_size(all->files, (int)all->bases->len);
}

/* Adds a moment if every run has a readable snapshot near that time. */
static void add_moment(struct time_ranges *all, double length, double seconds, double slack)
{
    guint first = all->bases->len;
    for (guint i = 0; i < all->runs->len; i++) {
        const struct reported_run *run = run_at(all->runs, i);
        const struct snapshot_file *file = nearest_file(run, length - seconds, slack);
        struct snapshot *base = file ? history_read(file, run->last->run.id, all->stacks) : NULL;
        if (!base) {
            g_ptr_array_set_size(all->bases, (int)first);
            g_ptr_array_set_size(all->files, (int)first);
            return;
        }
        for (struct snapshot *part = base; part; part = part->gpu)
            part->base_name = "the start of the range";
        g_ptr_array_add(all->bases, base);
        g_ptr_array_add(all->files, (gpointer)file);
    }
    const struct reported_run *run = run_at(all->runs, 0);
    double exact = ((const struct snapshot *)all->bases->pdata[first])->watched_seconds - start_seconds(run) +
                   length - run->last->watched_seconds;
    g_array_append_val(all->ranges.seconds, exact);
}

static struct snapshot *load_part(struct time_ranges *all, guint index, unsigned from, unsigned to)
{
    const struct reported_run *run = run_at(all->runs, index);
    const struct snapshot_file *file = all->files->pdata[to * all->runs->len + index];
    const struct snapshot *base = from ? all->bases->pdata[from * all->runs->len + index] : run->base;
    scoped(snapshot) part = file ? history_read(file, run->last->run.id, all->stacks)
                                 : recording_parse(run->original, all->stacks, NULL);
    if (!part || (base && base->watched_seconds >= part->watched_seconds))
        return NULL;
    if (base)
        snapshot_subtract(part, base);
    return g_steal_pointer(&part);
}

static struct snapshot *load_range(void *context, unsigned from, unsigned to)
{
    struct time_ranges *all = context;
    unsigned moments = all->ranges.seconds->len, count = moments * (moments - 1) / 2 - 1;
    all->loaded++;
    log_progress(all->loaded < count ? short_text("preparing time range %u of %u", all->loaded, count).text
                                     : NULL);
    g_autoptr(GPtrArray) parts = g_ptr_array_new_with_free_func((GDestroyNotify)snapshot_free);
    for (guint i = 0; i < all->runs->len; i++) {
        struct snapshot *part = load_part(all, i, from, to);
        if (!part)
            return NULL;
        g_ptr_array_add(parts, part);
    }
    return parts->len > 1 ? snapshots_merge(parts) : g_ptr_array_steal_index(parts, 0);
}

struct report_ranges *time_ranges_new(const GArray *runs, struct stack_table *stacks)
{
    struct time_ranges *all = g_new(struct time_ranges, 1);
    *all = (struct time_ranges){{g_array_new(FALSE, FALSE, sizeof(double)), load_range, all},
                                runs,
                                stacks,
                                g_ptr_array_new_with_free_func((GDestroyNotify)snapshot_free),
                                .files = g_ptr_array_new()};
    double length = 0;
    guint fewest = G_MAXUINT;
    for (guint i = 0; i < runs->len; i++) {
        length = fmax(length, run_at(runs, i)->last->watched_seconds);
        fewest = MIN(fewest, run_at(runs, i)->history->len);
    }
    /* With few snapshots, the periods are made short, so that each snapshot is near the end of one. */
    unsigned periods = affordable_periods(runs);
    periods = fewest < periods ? 2 * PERIODS_MAX : periods;
    add_bare_moment(all, 0);
    for (unsigned i = 1; i < periods; i++)
        add_moment(all, length, length * i / periods, length / periods / 2);
    add_bare_moment(all, length);
    if (all->ranges.seconds->len > 2)
        return &all->ranges;
    time_ranges_free(&all->ranges);
    return NULL;
}

void time_ranges_free(struct report_ranges *ranges)
{
    if (!ranges)
        return;
    struct time_ranges *all = ranges->context;
    g_array_unref(ranges->seconds);
    g_ptr_array_unref(all->bases);
    g_ptr_array_unref(all->files);
    g_free(all);
}
