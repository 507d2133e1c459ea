/* Writes the summary: the answer on one screen, in a layout for host memory, GPU memory or holders. */
#include <math.h>

#include "base/text.h"
#include "base/units.h"
#include "report/gpu_wording.h"
#include "report/holder_summary.h"
#include "report/holder_wording.h"
#include "report/labels.h"
#include "report/leak_summary.h"
#include "report/leak_wording.h"
#include "report/resource_wording.h"
#include "report/wording.h"

#define ITEMS_MAX 10
#define ALLOCATORS_MAX 3

/*
 * The ranks of rows. When the screen is too small, the rows with the highest ranks are left out first. A
 * finding under MINOR_SHARE of the largest is minor, and has RANK_MINOR_DELAY added to its rank.
 */
#define RANK_ESSENTIAL 0
#define RANK_SPACING 75
#define RANK_SPACING_OF_HOLDERS 35
#define RANK_MINOR_DELAY 60
#define MINOR_SHARE 0.05
#define RANK_ALLOCATORS 21
#define RANK_ALLOCATOR_STEP 20
#define RANK_DEVICE_STEP 5
#define RANK_FAILURE_STEP 5

static const struct section {
    const char *title, *style;
    enum verdict verdict;
    unsigned first_rank;   /* the rank of the section's first finding */
    unsigned rank_step;    /* added for each later finding */
    unsigned detail_delay; /* added to a finding's rank for the rows of its details */
} sections[] = {
    {"GROWING", STYLE_RED, VERDICT_GROWING, 1, 9, 6},
    {"INCONCLUSIVE: WATCH FOR LONGER", STYLE_MAGENTA, VERDICT_INCONCLUSIVE, 15, 30, 35},
    {"LEVELLED OFF", STYLE_GREEN, VERDICT_LEVELLED, 13, 30, 20},
    {"SPIKES", STYLE_YELLOW, VERDICT_SPIKE, 12, 30, 20},
    {"MAPPED FILES, WHICH THE KERNEL CAN RECLAIM", STYLE_CYAN, VERDICT_RECLAIMABLE, 23, 40, 40},
};

/* Returns the rate of a growing line, how long to watch an inconclusive one, or how often a spike came. */
static struct short_text rate_column(const struct timeline *timeline)
{
    const struct finding *finding = &timeline->finding;
    double spikes = timeline->stats.spikes;
    switch (finding->verdict) {
    case VERDICT_GROWING:
        return as_rate(finding->bytes_per_second);
    case VERDICT_INCONCLUSIVE:
        return short_text("watch %s", as_duration(finding->watch_seconds).text);
    case VERDICT_SPIKE:
        return spikes > 1 ? short_text("%s times", as_count(spikes).text) : short_text("once");
    default:
        return short_text("%s", "");
    }
}

/* Adds the line's source code, followed by the finding's details in the form of a Python comment. */
static void add_details(struct screen *screen, const struct line *line, unsigned rank)
{
    g_autofree char *detail = describe_finding(line);
    g_autoptr(GString) comment = g_string_new(detail);
    if (line->library_frame) {
        g_autoptr(GString) frame = g_string_new(NULL);
        append_frame(frame, line->library_frame);
        g_string_append(comment, comment->len ? "; in " : "in ");
        unsigned used = text_columns(SCREEN_INDENT "# ") + text_columns(comment->str);
        clip_middle(frame, screen_columns(screen) - MIN(used, screen_columns(screen)));
        g_string_append(comment, frame->str);
    }
    g_autoptr(GString) source = g_string_new(NULL);
    append_printable(source, line->timeline->source ? line->timeline->source : "", "");
    if (source->len) {
        screen_row(screen, rank);
        screen_put(screen, STYLE_PLAIN, SCREEN_INDENT "%s", source->str);
    }
    if (comment->len && source->len && text_columns(comment->str) + 4 <= screen_columns_left(screen)) {
        screen_put(screen, STYLE_FAINT, "  # %s", comment->str);
    } else if (comment->len) {
        screen_row(screen, rank + 1);
        screen_put(screen, STYLE_FAINT, SCREEN_INDENT "# %s", comment->str);
    }
    if (line->native_stack) {
        screen_row(screen, rank + 1);
        screen_put(screen, STYLE_FAINT, SCREEN_INDENT "# ");
        g_autofree char *calls = describe_native(line, screen_columns_left(screen));
        screen_put(screen, STYLE_FAINT, "%s", calls);
    }
}

static void add_finding(struct screen *screen, const struct line *line, const struct section *section,
                        unsigned rank)
{
    const struct finding *finding = &line->timeline->finding;
    bool is_gain = finding->verdict == VERDICT_GROWING || finding->verdict == VERDICT_INCONCLUSIVE;
    struct short_text error = as_error(finding->error_bytes, finding->bytes);
    screen_row(screen, rank);
    screen_put(screen, STYLE_BOLD, "%11s",
               short_text("%s%s", is_gain ? "+" : "", as_size(finding->bytes).text).text);
    screen_put(screen, STYLE_FAINT, " %s%*s", error.text, 5 - (int)MIN(text_columns(error.text), 5), "");
    screen_put(screen, STYLE_PLAIN, "%12s  ", rate_column(line->timeline).text);
    put_sparkline(screen, section->style, line->timeline->series, finding->verdict == VERDICT_SPIKE);
    screen_put(screen, STYLE_PLAIN, "  ");
    put_location(screen, line->key);
    add_details(screen, line, rank + section->detail_delay);
}

static double largest_finding_bytes(const GPtrArray *lines)
{
    double largest = 0;
    for (guint i = 0; i < lines->len && line_verdict(lines->pdata[i]) != VERDICT_NONE; i++)
        largest = fmax(largest, ((const struct line *)lines->pdata[i])->timeline->finding.bytes);
    return largest;
}

/* Returns the rank of a section's finding. The first growing line is never treated as minor. */
static unsigned rank_of(const struct section *section, guint index, const struct line *line,
                        double largest_bytes)
{
    bool is_minor = line->timeline->finding.bytes < MINOR_SHARE * largest_bytes &&
                    (index || section->verdict != VERDICT_GROWING);
    return section->first_rank + index * section->rank_step + is_minor * RANK_MINOR_DELAY;
}

static void add_section(struct screen *screen, const GPtrArray *lines, const struct section *section,
                        unsigned cutoff)
{
    g_autoptr(GPtrArray) members = g_ptr_array_new();
    for (guint i = 0; i < lines->len; i++) {
        if (line_verdict(lines->pdata[i]) == section->verdict)
            g_ptr_array_add(members, lines->pdata[i]);
    }
    if (!members->len)
        return;
    double largest = largest_finding_bytes(lines);
    guint count = MIN(members->len, ITEMS_MAX), shown = 0;
    for (guint i = 0; i < count; i++)
        shown += rank_of(section, i, members->pdata[i], largest) < cutoff;
    screen_row(screen, RANK_ESSENTIAL);
    screen_put(screen, short_text(STYLE_BOLD ";%s", section->style).text, "%s", section->title);
    if (shown < members->len)
        screen_put(screen, STYLE_FAINT, "  %u %s in -f json or html", members->len - shown,
                   shown ? "more" : "to see");
    for (guint i = 0; i < count; i++)
        add_finding(screen, members->pdata[i], section, rank_of(section, i, members->pdata[i], largest));
}

static void add_allocators(struct screen *screen, const struct snapshot *snapshot, const GPtrArray *lines)
{
    g_autoptr(GPtrArray) busiest = busiest_allocators(snapshot, lines);
    for (guint i = 0; i < MIN(busiest->len, ALLOCATORS_MAX); i++) {
        const struct line *line = busiest->pdata[i];
        double bytes = (double)line->bytes[VIEW_ALLOC];
        if (!i) {
            screen_row(screen, RANK_ALLOCATORS);
            screen_put(screen, STYLE_BOLD, "ALLOCATES MOST, FREED OR NOT");
        }
        screen_row(screen, RANK_ALLOCATORS + i * RANK_ALLOCATOR_STEP);
        screen_put(screen, STYLE_BOLD, "%13s", as_rate(bytes / snapshot->watched_seconds).text);
        screen_put(screen, STYLE_FAINT, "%16s in all       ", as_size(bytes).text);
        put_location(screen, line->key);
    }
}

static void add_breakdown(struct screen *screen, const struct growth_breakdown *breakdown)
{
    g_autofree char *terms = describe_breakdown(breakdown, false);
    g_autofree char *sentence = g_strdup_printf("Breakdown of %s.", terms);
    screen_list(screen, RANK_ESSENTIAL, STYLE_FAINT, sentence);
}

/* Returns a new screen that opens with the timestamp and the last OOM kill, if there are any. */
static struct screen *start_screen(const struct snapshot *snapshot, const struct report_options *options)
{
    struct screen *screen = screen_new(options);
    if (options->moment)
        screen_paragraph(screen, RANK_ESSENTIAL, STYLE_FAINT, options->moment);
    g_autofree char *kill = describe_kill(snapshot, false);
    if (!kill)
        return screen;
    screen_paragraph(screen, RANK_ESSENTIAL, STYLE_BOLD ";" STYLE_RED, kill);
    const struct held_line *lines = snapshot->kill.lines;
    for (int i = 0;
         i < kill_line_count(&snapshot->kill) && (double)lines[i].bytes >= MINOR_SHARE * (double)lines->bytes;
         i++) {
        screen_row(screen, i * RANK_FAILURE_STEP);
        screen_put(screen, STYLE_BOLD, "%11s", as_size((double)lines[i].bytes).text);
        screen_put(screen, STYLE_FAINT, " %-*s ", KIND_SHORT_LABEL_COLUMNS,
                   lines[i].key.frame ? kind_short_label(lines[i].key.kind) : "");
        put_location(screen, lines[i].key);
    }
    screen_row(screen, RANK_SPACING_OF_HOLDERS);
    return screen;
}

static struct screen *lay_out_holders(const struct snapshot *snapshot, const struct answer *answer,
                                      const struct report_options *options, unsigned cutoff)
{
    const struct scan_stats *stats = &snapshot->holders->stats;
    struct screen *screen = start_screen(snapshot, options);
    g_autofree char *scan = describe_scan(snapshot), *coverage = describe_coverage(snapshot->holders);
    screen_paragraph(screen, RANK_ESSENTIAL, STYLE_BOLD, scan);
    screen_paragraph(screen, RANK_ESSENTIAL, STYLE_PLAIN, coverage);
    screen_row(screen, RANK_SPACING_OF_HOLDERS);
    add_leaks(screen, snapshot, answer);
    add_growing_holders(screen, snapshot, cutoff);
    add_largest_holders(screen, snapshot, cutoff);
    add_account(screen, snapshot->holders);
    screen_row(screen, RANK_SPACING_OF_HOLDERS);

    screen_row(screen, RANK_SPACING_OF_HOLDERS);
    screen_put(screen, STYLE_FAINT, "The scan took %s.", as_duration(stats->seconds).text);
    if (stats->scans > 1)
        screen_put(screen, STYLE_FAINT, " It is the last of %s scans over %s.",
                   as_count((double)stats->scans).text, as_duration(stats->compared_seconds).text);
    else if (snapshot_is_only_scan(snapshot))
        screen_put(screen, STYLE_FAINT, " To see which holders grow, add -d 30.");
    g_auto(GStrv) gaps = describe_gaps(snapshot);
    for (char **gap = gaps; *gap; gap++)
        screen_paragraph(screen, RANK_ESSENTIAL, STYLE_YELLOW, *gap);
    return screen;
}

/* Adds torch's last out-of-memory error, if there was one, and the lines that held the most at that time. */
static void add_failure(struct screen *screen, const struct snapshot *gpu, const GPtrArray *lines)
{
    g_autofree char *failure = describe_failure(gpu);
    if (!failure)
        return;
    screen_paragraph(screen, RANK_ESSENTIAL, STYLE_RED, failure);
    g_autoptr(GPtrArray) largest = lines_ranked(lines, VIEW_FAILURE);
    for (guint i = 0; i < MIN(largest->len, ALLOCATORS_MAX); i++) {
        const struct line *line = largest->pdata[i];
        screen_row(screen, 1 + i * RANK_FAILURE_STEP);
        screen_put(screen, STYLE_BOLD, "%11s", as_size((double)line->bytes[VIEW_FAILURE]).text);
        screen_put(screen, STYLE_FAINT, " held then on %-6s  ", kind_short_label(line->key.kind));
        put_location(screen, line->key);
    }
}

/* Adds the GPUs' headline and their growing lines to a summary of host memory. */
static void add_gpu_growth(struct screen *screen, const struct snapshot *gpu, unsigned cutoff)
{
    g_autofree char *headline = describe_gpus(gpu);
    g_autoptr(GPtrArray) lines = snapshot_lines(gpu);
    screen_paragraph(screen, RANK_ESSENTIAL, STYLE_BOLD, headline);
    add_section(screen, lines,
                &(struct section){"GROWING ON THE GPUS", STYLE_RED, VERDICT_GROWING, 8, 30, 40}, cutoff);
    screen_row(screen, RANK_SPACING);
}

static void add_caveats(struct screen *screen, const struct snapshot *snapshot)
{
    g_autofree char *statistics = describe_run(snapshot);
    screen_paragraph(screen, RANK_ESSENTIAL, totals_lost(&snapshot->totals) ? STYLE_YELLOW : STYLE_FAINT,
                     statistics);
    g_auto(GStrv) caveats = describe_caveats(snapshot);
    for (char **caveat = caveats; *caveat; caveat++)
        screen_paragraph(screen, RANK_ESSENTIAL, STYLE_YELLOW, *caveat);
    g_autofree char *shortfall = describe_scan_shortfall(snapshot);
    if (shortfall)
        screen_paragraph(screen, RANK_ESSENTIAL, STYLE_YELLOW, shortfall);
}

static struct screen *lay_out_gpus(const struct snapshot *snapshot, const struct answer *answer,
                                   const struct report_options *options, unsigned cutoff)
{
    const struct snapshot *gpu = snapshot->gpu;
    g_autoptr(GPtrArray) lines = snapshot_lines(gpu);
    struct screen *screen = start_screen(snapshot, options);
    g_autofree char *headline = describe_gpus(gpu), *breakdown = describe_gpu_breakdown(gpu);
    screen_paragraph(screen, RANK_ESSENTIAL,
                     gpu->forecast.bytes_per_second ? STYLE_BOLD ";" STYLE_RED : STYLE_BOLD, headline);
    for (int index = 0, shown = 0; index < GPUS_MAX; index++) {
        if (!gpu->gpu_stats.devices[index].reports)
            continue;
        g_autofree char *device = describe_device(gpu, index);
        screen_paragraph(screen, shown++ * RANK_DEVICE_STEP, STYLE_PLAIN, device);
    }
    add_failure(screen, gpu, lines);
    screen_row(screen, RANK_SPACING);
    for (size_t i = 0; i < G_N_ELEMENTS(sections); i++)
        add_section(screen, lines, &sections[i], cutoff);
    add_allocators(screen, gpu, lines);
    if (gpu->totals.samples) {
        screen_paragraph(screen, RANK_ESSENTIAL, STYLE_FAINT, breakdown);
        screen_row(screen, RANK_SPACING);
    }
    g_autofree char *growth = describe_growth(snapshot), *host = g_strconcat("Host memory: ", growth, NULL);
    screen_paragraph(screen, RANK_ESSENTIAL, STYLE_BOLD, host);
    add_leaks(screen, snapshot, answer);
    add_caveats(screen, snapshot);
    return screen;
}

static struct screen *lay_out(const struct snapshot *snapshot, const struct answer *answer,
                              const struct report_options *options, unsigned cutoff)
{
    if (options->shows_holders)
        return lay_out_holders(snapshot, answer, options, cutoff);
    if (options->shows_gpu)
        return lay_out_gpus(snapshot, answer, options, cutoff);
    struct screen *screen = start_screen(snapshot, options);
    g_autofree char *growth = describe_growth(snapshot), *outlook = describe_outlook(snapshot, answer);
    screen_paragraph(screen, RANK_ESSENTIAL, STYLE_BOLD, growth);
    screen_paragraph(screen, RANK_ESSENTIAL,
                     answer->conclusion == CONCLUSION_LEAKS     ? STYLE_BOLD ";" STYLE_RED
                     : answer->conclusion == CONCLUSION_NO_LEAK ? STYLE_BOLD ";" STYLE_GREEN
                                                                : STYLE_BOLD ";" STYLE_YELLOW,
                     outlook);
    g_autofree char *cgroup = describe_cgroup(snapshot);
    if (cgroup)
        screen_paragraph(screen, RANK_ESSENTIAL, STYLE_PLAIN, cgroup);
    screen_row(screen, RANK_SPACING_OF_HOLDERS);
    add_leaks(screen, snapshot, answer);
    add_other_findings(screen, snapshot, answer, cutoff);
    if (snapshot->gpu)
        add_gpu_growth(screen, snapshot->gpu, cutoff);
    if (options->is_verbose) {
        add_allocators(screen, snapshot, answer->lines);
        add_breakdown(screen, &snapshot->breakdown);
    }
    add_caveats(screen, snapshot);
    return screen;
}

void write_summary(FILE *out, const struct snapshot *snapshot, const struct report_options *options)
{
    if (options->view != VIEW_LIVE) {
        write_ranking(out, snapshot, options);
        return;
    }
    scoped(answer) answer = answer_new(snapshot);
    /* The headings say how many findings do not fit, which only a trial layout can tell. */
    scoped(screen) trial = lay_out(snapshot, answer, options, G_MAXUINT);
    scoped(screen) screen = lay_out(snapshot, answer, options, screen_cutoff(trial));
    screen_write(screen, out);
}
