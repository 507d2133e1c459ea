#include "report/leak_summary.h"

#include <math.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "report/holder_wording.h"
#include "report/labels.h"
#include "report/leak_wording.h"
#include "report/resource_wording.h"
#include "report/wording.h"

#define LABEL_COLUMNS 14
#define DETAIL_INDENT 2
#define SOURCE_INDENT (DETAIL_INDENT + LABEL_COLUMNS)
/* A keeping line that adds less than this share of the new items is shown with its share. */
#define MAIN_SHARE_MIN 0.9
/* A further allocating line, or pinned heap, is shown if it is this share of the first line or of the leak.
 */
#define NOTABLE_SHARE 0.25
#define ALLOCATING_LINES_SHOWN 3
/* A holder that is not growing is shown if it has this share of the job's resident memory, and this size. */
#define LARGE_SHARE 0.1
#define LARGE_BYTES_MIN (16 << 20)
#define ROWS_OF_A_KIND_MAX 10
/* A smaller cache, spike or file is not worth a row. */
#define ROW_BYTES_MIN (1 << 20)

/* The ranks of rows; see screen.h. The details of each later leak, and each later row of a kind, rank higher.
 */
#define RANK_DETAILS 2
#define RANK_LEAK_STEP 8
#define RANK_MORE_DETAILS 25
#define RANK_ROW_STEP 20

void put_location(struct screen *screen, struct line_key key)
{
    g_autoptr(GString) name = g_string_new(NULL);
    append_printable(name, key.frame ? frame_label(key.frame) : kind_label(key.kind), "");
    g_string_replace(name, ".<locals>", "", 0);
    if (key.frame && key.frame->path) {
        g_autoptr(GString) location = g_string_new(NULL);
        append_printable(location, key.frame->short_path, "");
        g_string_append_printf(location, ":%d ", key.frame->line);
        unsigned room = screen_columns_left(screen);
        clip_middle(location, room - MIN(text_columns(name->str), room / 2));
        screen_put(screen, STYLE_BOLD, "%s", location->str);
    }
    clip_middle(name, screen_columns_left(screen));
    screen_put(screen, STYLE_PLAIN, "%s", name->str);
}

static void start_detail(struct screen *screen, unsigned rank, const char *label)
{
    screen_row(screen, rank);
    screen_put(screen, STYLE_FAINT, "%*s%-*s", DETAIL_INDENT, "", LABEL_COLUMNS, label);
}

static void add_source_line(struct screen *screen, unsigned rank, const char *label, const char *style,
                            const struct source_line *line)
{
    g_autofree char *place = describe_source_line(line);
    start_detail(screen, rank, label);
    screen_put_wrapped(screen, style, place, 0, SOURCE_INDENT);
    if (line->source && *line->source)
        screen_put_or_clip(screen, STYLE_PLAIN, line->source, 4, SOURCE_INDENT + 2);
}

static void add_allocating_lines(struct screen *screen, const struct leak *leak, unsigned rank,
                                 bool is_line_to_fix)
{
    static const char *const labels[2][2] = {{"allocated at", "made near"}, {"and at", "and near"}};
    const struct allocating_line *lines = leak->allocated_at;
    for (int i = 0; i < ALLOCATING_LINES_SHOWN && lines[i].bytes &&
                    (double)lines[i].bytes >= NOTABLE_SHARE * (double)lines->bytes;
         i++) {
        if (!i && leak_has_keeping_line(leak) && source_line_equal(&lines->at, &leak->point->kept_at.at))
            return;
        add_source_line(screen,
                        i                ? rank + RANK_MORE_DETAILS
                        : is_line_to_fix ? 0
                                         : rank,
                        labels[i > 0][lines[i].is_approximate],
                        !i && is_line_to_fix ? STYLE_BOLD : STYLE_PLAIN, &lines[i].at);
    }
}

static void add_native_calls(struct screen *screen, const struct line *line, unsigned rank)
{
    if (!line->native_stack)
        return;
    start_detail(screen, rank, "native calls");
    g_autofree char *calls = describe_native(line, screen_columns_left(screen));
    screen_put(screen, STYLE_FAINT, "%s", calls);
}

static void add_inner_frames(struct screen *screen, const struct line *line, unsigned rank)
{
    if (line->library_frame) {
        g_autoptr(GString) frame = g_string_new(NULL);
        append_frame(frame, line->library_frame);
        start_detail(screen, rank, "inside");
        clip_middle(frame, screen_columns_left(screen));
        screen_put(screen, STYLE_FAINT, "%s", frame->str);
    }
    add_native_calls(screen, line, rank);
}

static void add_keeping_line(struct screen *screen, const struct leak *leak)
{
    g_autofree char *reason = explain_missing_line(leak);
    if (reason && leak->point) {
        start_detail(screen, 0, "kept at");
        g_autofree char *text = g_strconcat("no line of yours: ", reason, NULL);
        screen_put_wrapped(screen, STYLE_YELLOW,
                           leak->point->kept_at.outcome == KEEPING_IN_LIBRARY ? text : reason, 0,
                           SOURCE_INDENT);
    }
    if (!leak_has_keeping_line(leak))
        return;
    const struct keeping_line *kept = &leak->point->kept_at;
    add_source_line(screen, 0, "kept at", STYLE_BOLD, &kept->at);
    if (kept->share < MAIN_SHARE_MIN)
        screen_put_wrapped(screen, STYLE_FAINT,
                           short_text("(%.0f%% of the new items)", 100 * kept->share).text, 2, SOURCE_INDENT);
}

static void add_resources(struct screen *screen, const struct leak *leak, unsigned rank)
{
    const struct resource *resource = leak->resource;
    bool is_line_to_fix = leak_is_fixed_where_created(leak);
    if (resource->created_at.function && *resource->created_at.function &&
        (is_line_to_fix || !leak_has_keeping_line(leak) ||
         !source_line_equal(&resource->created_at, &leak->point->kept_at.at)))
        add_source_line(screen, is_line_to_fix ? 0 : rank, creating_line_label(resource),
                        is_line_to_fix ? STYLE_BOLD : STYLE_PLAIN, &resource->created_at);
    for (enum resource_kind kind = 0; kind < RESOURCE_KINDS; kind++) {
        if (!leak->resources[kind] || (leak->resources[kind] == resource && leak_is_mainly_resource(leak)))
            continue;
        g_autofree char *detail = describe_resource(leak->resources[kind]);
        start_detail(screen, rank + 2, "also keeps");
        screen_put_wrapped(screen, STYLE_PLAIN, detail, 0, SOURCE_INDENT);
    }
}

static void add_heading(struct screen *screen, const struct snapshot *snapshot, const struct leak *leak)
{
    g_autofree char *name = leak->point ? name_point(leak->point) : g_strdup(leak_holder(leak)),
                    *detail = describe_leak(snapshot, leak);
    const struct line *line = leak_is_mainly_resource(leak) ? NULL : leak->line;
    screen_row(screen, 0);
    screen_put(screen, STYLE_BOLD ";" STYLE_RED, "GROWING");
    if (leak->bytes_per_second)
        screen_put(screen, STYLE_BOLD, "  %s", as_rate(leak->bytes_per_second).text);
    if (name)
        screen_put_wrapped(screen, STYLE_BOLD ";" STYLE_CYAN, name, 3, DETAIL_INDENT);
    else if (line && (!line->key.frame || !line->key.frame->path))
        screen_put_wrapped(screen, STYLE_BOLD,
                           line->key.frame ? frame_label(line->key.frame) : kind_label(line->key.kind), 3,
                           DETAIL_INDENT);
    else if (line)
        screen_put_wrapped(screen, STYLE_PLAIN, short_text("+%s", as_size(leak->bytes).text).text, 3,
                           DETAIL_INDENT);
    screen_put_wrapped(screen, STYLE_PLAIN, detail, 3, DETAIL_INDENT);
}

static void add_leak(struct screen *screen, const struct snapshot *snapshot, const struct leak *leak,
                     unsigned rank)
{
    g_autofree char *advice = advice_on_leak(leak);
    bool is_resource = leak_is_mainly_resource(leak), is_created = leak_is_fixed_where_created(leak);
    add_heading(screen, snapshot, leak);
    if (!is_created || (leak_has_keeping_line(leak) &&
                        !source_line_equal(&leak->resource->created_at, &leak->point->kept_at.at)))
        add_keeping_line(screen, leak);
    if (leak->resource)
        add_resources(screen, leak, rank);
    if (!is_created && (!is_resource || !leak_has_keeping_line(leak)))
        add_allocating_lines(screen, leak, rank,
                             !leak->point || (!leak_has_keeping_line(leak) && leak_line_to_fix(leak)));
    if (leak->line && !is_resource)
        add_inner_frames(screen, leak->line,
                         rank + (leak->point && !leak->line->native_stack ? 2 : 1) * RANK_MORE_DETAILS);
    if (leak->pinned_bytes >= NOTABLE_SHARE * leak->bytes && leak->pinned_bytes) {
        start_detail(screen, rank + 2, "also pins");
        screen_put(screen, STYLE_PLAIN, "%s of freed heap, which its blocks lie between",
                   as_size(leak->pinned_bytes).text);
    }
    if (advice) {
        /* For small objects the advice is that the line may be the wrong one, which must not be left out. */
        bool is_doubt = !leak->point && !is_resource &&
                        (leak->line->key.kind == KIND_OBJECTS || leak->line->key.kind == KIND_POOLED_OBJECTS);
        screen_row(screen, is_doubt ? 0 : rank + 1);
        screen_put_wrapped(screen, STYLE_CYAN, advice, DETAIL_INDENT, DETAIL_INDENT);
    }
    screen_row(screen, rank + RANK_MORE_DETAILS);
}

void add_leaks(struct screen *screen, const struct snapshot *snapshot, const struct answer *answer)
{
    for (guint i = 0; i < answer->leaks->len; i++)
        add_leak(screen, snapshot, leak_at(answer->leaks, i), RANK_DETAILS + i * RANK_LEAK_STEP);
}

/* One kind of single row. */
struct row_kind {
    const char *title, *style;
    unsigned first_rank;
    unsigned count; /* so far */
};

/* The rows after the leaks, while they are being added. */
struct rows {
    struct screen *screen;
    unsigned cutoff, left_out;
};

/* Starts a row with its title and size, and returns true, unless the kind has too many rows. */
static bool start_row(struct rows *rows, struct row_kind *kind, const char *size)
{
    unsigned rank = kind->first_rank + RANK_ROW_STEP * kind->count++;
    rows->left_out += kind->count > ROWS_OF_A_KIND_MAX || rank >= rows->cutoff;
    if (kind->count > ROWS_OF_A_KIND_MAX)
        return false;
    screen_row(rows->screen, rank);
    screen_put(rows->screen, short_text(STYLE_BOLD ";%s", kind->style).text, "%-8s", kind->title);
    screen_put(rows->screen, STYLE_BOLD, "%11s  ", size);
    return true;
}

static void put_remark(struct screen *screen, const char *text)
{
    if (*text && screen_columns_left(screen) > 8)
        screen_put(screen, STYLE_FAINT, "   %s", text);
}

static void add_point_rows(struct rows *rows, struct row_kind *kind, const struct snapshot *snapshot,
                           const GPtrArray *points)
{
    for (guint i = 0; i < points->len; i++) {
        const struct accumulation *point = points->pdata[i];
        if (!start_row(rows, kind, short_text("+%s", as_size((double)point->gained_bytes).text).text))
            continue;
        g_autofree char *name = name_point(point), *detail = point->bound_items
                                                                 ? describe_bound(snapshot, point)
                                                                 : describe_point(snapshot, point);
        screen_put_wrapped(rows->screen, STYLE_BOLD, name, 0, DETAIL_INDENT);
        if (point->bound_items)
            screen_put_wrapped(rows->screen, STYLE_FAINT, detail, 3, DETAIL_INDENT);
        else
            put_remark(rows->screen, detail);
    }
}

static void add_resource_rows(struct rows *rows, struct row_kind *kind, const struct snapshot *snapshot)
{
    for (guint i = 0; i < snapshot->resources->len; i++) {
        const struct resource *resource = resource_at(snapshot->resources, i);
        if (resource->verdict != VERDICT_INCONCLUSIVE ||
            !start_row(rows, kind,
                       resource->gained_bytes > 0
                           ? short_text("+%s", as_size((double)resource->gained_bytes).text).text
                           : ""))
            continue;
        g_autofree char *detail = describe_resource_in_job(snapshot, resource),
                        *place = describe_source_line(&resource->created_at);
        screen_put_wrapped(rows->screen, STYLE_BOLD, place, 0, DETAIL_INDENT);
        screen_put_wrapped(rows->screen, STYLE_FAINT, detail, *place ? 3 : 0, DETAIL_INDENT);
    }
}

static void add_line_row(struct rows *rows, struct row_kind *kind, const struct line *line)
{
    const struct finding *finding = &line->timeline->finding;
    bool is_gain = finding->verdict <= VERDICT_INCONCLUSIVE;
    if (!start_row(rows, kind, short_text("%s%s", is_gain ? "+" : "", as_size(finding->bytes).text).text))
        return;
    put_location(rows->screen, line->key);
    g_autofree char *detail = describe_finding(line);
    g_autoptr(GString) remark = g_string_new(NULL);
    if (finding->verdict == VERDICT_SPIKE && line->timeline->stats.spikes > 1)
        g_string_printf(remark, "%s times%s", as_count(line->timeline->stats.spikes).text,
                        *detail ? ", " : "");
    put_remark(rows->screen, g_string_append(remark, detail)->str);
    add_native_calls(rows->screen, line, kind->first_rank + RANK_ROW_STEP * kind->count);
    if (remedy_for(line)) {
        screen_row(rows->screen, kind->first_rank + RANK_ROW_STEP * kind->count);
        screen_put_wrapped(rows->screen, STYLE_CYAN, remedy_for(line), DETAIL_INDENT, DETAIL_INDENT);
    }
}

static bool is_part_of_leak(const struct answer *answer, const struct holder *holder)
{
    for (guint i = 0; i < answer->leaks->len; i++) {
        const struct accumulation *point = leak_at(answer->leaks, i)->point;
        const struct line *line = leak_at(answer->leaks, i)->line;
        if (g_strcmp0(point ? point->holder : line ? line->timeline->held_by : NULL, holder->name) == 0)
            return true;
    }
    return false;
}

/* Returns the name without the module of the main script, as a leak's name is. */
static const char *name_in_script(const struct holder *holder)
{
    size_t length = strcspn(holder->name, ".");
    bool is_in_script = holder->name[length] && strncmp(holder->name, holder->program, length) == 0 &&
                        g_str_has_prefix(holder->program + length, ".py");
    return holder->name + (is_in_script ? length + 1 : 0);
}

static void add_holder_rows(struct rows *rows, const struct snapshot *snapshot, const struct answer *answer)
{
    struct row_kind kind = {"HOLDS", STYLE_PLAIN, .first_rank = 16};
    const struct holders *holders = snapshot->holders;
    for (guint i = 0; holders && i < holders->all->len; i++) {
        const struct holder *holder = holders->all->pdata[i];
        if (holder->verdict <= VERDICT_INCONCLUSIVE || is_part_of_leak(answer, holder) ||
            (double)holder->bytes <
                fmax(LARGE_BYTES_MIN, LARGE_SHARE * (double)holders->stats.resident_bytes) ||
            !start_row(rows, &kind, as_size((double)holder->bytes).text))
            continue;
        g_autofree char *detail = describe_holder(snapshot, holder);
        screen_put_wrapped(rows->screen, STYLE_BOLD, name_in_script(holder), 0, DETAIL_INDENT);
        put_remark(rows->screen, detail);
    }
}

void add_other_findings(struct screen *screen, const struct snapshot *snapshot, const struct answer *answer,
                        unsigned cutoff)
{
    struct rows rows = {screen, .cutoff = cutoff};
    struct row_kind unsure = {"UNSURE", STYLE_MAGENTA, .first_rank = answer->leaks->len ? 15 : 1};
    struct row_kind kinds[VERDICT_NONE] = {
        [VERDICT_SPIKE] = {"SPIKE", STYLE_YELLOW, .first_rank = 12},
        [VERDICT_LEVELLED] = {"LEVELLED", STYLE_GREEN, .first_rank = 13},
        [VERDICT_RECLAIMABLE] = {"FILE", STYLE_CYAN, .first_rank = 23},
    };
    add_point_rows(&rows, &unsure, snapshot, answer->suspects);
    add_resource_rows(&rows, &unsure, snapshot);
    for (guint i = 0; i < answer->lines->len; i++) {
        if (line_is_suspect(answer->lines->pdata[i]))
            add_line_row(&rows, &unsure, answer->lines->pdata[i]);
    }
    add_point_rows(&rows, &(struct row_kind){"FILLING", STYLE_GREEN, .first_rank = 5}, snapshot,
                   answer->filling);
    static const enum verdict order[] = {VERDICT_LEVELLED, VERDICT_SPIKE, VERDICT_RECLAIMABLE};
    for (size_t at = 0; at < G_N_ELEMENTS(order); at++) {
        for (guint i = 0; i < answer->lines->len; i++) {
            const struct line *line = answer->lines->pdata[i];
            if (line_verdict(line) == order[at] && line->role == LINE_IS_ALONE &&
                line->timeline->finding.bytes >= ROW_BYTES_MIN)
                add_line_row(&rows, &kinds[order[at]], line);
        }
    }
    add_holder_rows(&rows, snapshot, answer);
    if (!screen_is_at_blank_row(screen) || rows.left_out)
        screen_row(screen, 0);
    if (rows.left_out)
        screen_put(screen, STYLE_FAINT, "%u more in -f json or html.", rows.left_out);
}
