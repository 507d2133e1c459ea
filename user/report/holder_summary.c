#include "report/holder_summary.h"

#include <math.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "report/holder_wording.h"

#define ITEMS_MAX 12
/* A holder is listed among the largest only if it has at least 1/LEAST_PARTS of the scanned bytes. */
#define LEAST_PARTS 1000
/* The rank of a part of resident memory. One under 1/SMALL_PARTS of it is left out sooner. */
#define RANK_ACCOUNT 20
#define RANK_SMALL_ACCOUNT_ROW 50
#define SMALL_PARTS 20

enum group {
    GROUP_GROWING,
    GROUP_INCONCLUSIVE,
    GROUP_LARGEST,
};

/* The ranks have the same meaning as in struct section of summary.c. */
static const struct {
    const char *title, *style;
    unsigned first_rank, rank_step, detail_delay;
} groups[] = {
    [GROUP_GROWING] = {"GROWING HOLDERS", STYLE_RED, 1, 4, 20},
    [GROUP_INCONCLUSIVE] = {"HOLDERS THAT GREW, BUT NOT STEADILY", STYLE_MAGENTA, 30, 20, 30},
    [GROUP_LARGEST] = {"LARGEST HOLDERS", STYLE_GREEN, 3, 7, 21},
};

static bool belongs_to(enum group group, const struct holder *holder, const struct holders *holders)
{
    if (holder->verdict <= VERDICT_INCONCLUSIVE)
        return group == (holder->verdict == VERDICT_GROWING ? GROUP_GROWING : GROUP_INCONCLUSIVE);
    return group == GROUP_LARGEST && holder->bytes >= holders->stats.bytes / LEAST_PARTS;
}

/* Adds a reference path, and shortens it from the middle if it does not fit in the row. */
static void put_clipped(struct screen *screen, const char *style, const char *text)
{
    g_autoptr(GString) printable = g_string_new(NULL);
    append_printable(printable, text, "");
    clip_path(printable, screen_columns_left(screen));
    screen_put(screen, style, "%s", printable->str);
}

/* Adds a holder's description. If it does not fit in the row, each of its clauses gets a row. */
static void put_detail(struct screen *screen, const char *text, unsigned rank)
{
    g_auto(GStrv) clauses = g_strsplit(text, "; ", text_columns(text) <= screen_columns_left(screen) ? 1 : 0);
    for (char **clause = clauses; *clause; clause++) {
        if (clause > clauses) {
            screen_row(screen, rank);
            screen_put(screen, STYLE_FAINT, SCREEN_INDENT "# ");
        }
        if (strstr(*clause, PATH_ARROW))
            put_clipped(screen, STYLE_FAINT, *clause);
        else
            screen_put_wrapped(screen, STYLE_FAINT, *clause, 0, sizeof(SCREEN_INDENT "# ") - 1);
    }
}

/* Draws a sparkline that interpolates linearly between the scans, since each scan measures one moment. */
static void put_curve(struct screen *screen, const char *style, const GArray *scans)
{
    const struct point *before = series_point(scans, 0), *last = series_last(scans);
    g_autoptr(GArray) curve = series_new(0, before->mean);
    for (int cell = 0; cell < SPARK_CELLS && scans->len > 1; cell++) {
        int64_t first_ms = series_point(scans, 0)->end_ms,
                ms = first_ms + (last->end_ms - first_ms) * cell / (SPARK_CELLS - 1);
        while (before[1].end_ms < ms)
            before++;
        double share = (double)(ms - before->end_ms) / (double)(before[1].end_ms - before->end_ms);
        int64_t bytes = before->mean + llround(share * (double)(before[1].mean - before->mean));
        series_append(curve, (struct point){cell + 1, bytes, bytes, bytes});
    }
    put_sparkline(screen, style, curve, false);
}

static void put_advice(struct screen *screen, const char *advice)
{
    screen_put(screen, STYLE_CYAN, SCREEN_INDENT "→");
    screen_put_wrapped(screen, STYLE_CYAN, advice, 1, sizeof(SCREEN_INDENT "  ") - 1);
}

static void add_holder(struct screen *screen, const struct snapshot *snapshot, const struct holder *holder,
                       enum group group, unsigned rank)
{
    bool is_gain = group <= GROUP_INCONCLUSIVE;
    double percent = 100.0 * (double)holder->bytes / (double)MAX(snapshot->holders->stats.bytes, 1);
    screen_row(screen, rank);
    screen_put(screen, STYLE_BOLD, "%11s",
               short_text("%s%s", is_gain ? "+" : "",
                          as_size((double)(is_gain ? holder->gained_bytes : holder->bytes)).text)
                   .text);
    if (is_gain) {
        screen_put(screen, STYLE_PLAIN, "%18s  ",
                   group == GROUP_GROWING ? as_rate(holder->bytes_per_second).text : "");
        if (holder->series)
            put_curve(screen, groups[group].style, holder->series);
    } else {
        screen_put(screen, STYLE_FAINT, "%5.0f%%", percent);
    }
    screen_put(screen, STYLE_PLAIN, "  ");
    put_clipped(screen, STYLE_BOLD, holder->name);

    g_autofree char *detail = describe_holder(snapshot, holder), *advice = advice_on(snapshot, holder);
    g_autofree char *whole =
        is_gain ? g_strdup_printf("%s; %s in all", detail, as_size((double)holder->bytes).text)
                : g_strdup(detail);
    if (!is_gain && text_columns(whole) + 4 <= screen_columns_left(screen)) {
        screen_put(screen, STYLE_FAINT, "%s%s", *whole ? "  # " : "", whole);
    } else if (*whole) {
        screen_row(screen, rank + groups[group].detail_delay);
        screen_put(screen, STYLE_FAINT, SCREEN_INDENT "# ");
        put_detail(screen, whole, rank + groups[group].detail_delay);
    }
    if (advice) {
        screen_row(screen, rank + groups[group].detail_delay / 2);
        put_advice(screen, advice);
    }
}

static void add_group(struct screen *screen, const struct snapshot *snapshot, enum group group,
                      unsigned cutoff)
{
    const struct holders *holders = snapshot->holders;
    g_autoptr(GPtrArray) members = g_ptr_array_new();
    for (guint i = 0; i < holders->all->len; i++) {
        if (belongs_to(group, holders->all->pdata[i], holders))
            g_ptr_array_add(members, holders->all->pdata[i]);
    }
    guint count = MIN(members->len, ITEMS_MAX), shown = 0;
    while (shown < count && groups[group].first_rank + shown * groups[group].rank_step < cutoff)
        shown++;
    if (!count)
        return;
    bool is_compared = group == GROUP_LARGEST && holders->stats.scans > 1;
    screen_row(screen, 0);
    screen_put(screen, short_text(STYLE_BOLD ";%s", groups[group].style).text, "%s",
               is_compared ? "HOLDERS THAT ARE NOT GROWING" : groups[group].title);
    if (shown < members->len)
        screen_put(screen, STYLE_FAINT, "  %u %s in -f json or html", members->len - shown,
                   shown ? "more" : "to see");
    for (guint i = 0; i < count; i++)
        add_holder(screen, snapshot, members->pdata[i], group,
                   groups[group].first_rank + i * groups[group].rank_step);
}

void add_growing_holders(struct screen *screen, const struct snapshot *snapshot, unsigned cutoff)
{
    add_group(screen, snapshot, GROUP_GROWING, cutoff);
    add_group(screen, snapshot, GROUP_INCONCLUSIVE, cutoff);
}

void add_largest_holders(struct screen *screen, const struct snapshot *snapshot, unsigned cutoff)
{
    add_group(screen, snapshot, GROUP_LARGEST, cutoff);
}

void add_account(struct screen *screen, const struct holders *holders)
{
    int64_t rows[ACCOUNT_ROWS], total = MAX(holders->stats.resident_bytes, 1);
    if (!scan_account(&holders->stats, rows))
        return;
    const char *advice = advice_on_unexplained(holders);
    screen_row(screen, advice ? 0 : RANK_ACCOUNT);
    screen_put(screen, STYLE_BOLD, "RESIDENT MEMORY");
    for (enum account_row row = 0; row < ACCOUNT_ROWS; row++) {
        int64_t bytes = MAX(rows[row], 0);
        bool is_last = row == ROW_UNEXPLAINED;
        screen_row(screen, is_last && advice                         ? 0
                           : is_last || bytes >= total / SMALL_PARTS ? RANK_ACCOUNT
                                                                     : RANK_SMALL_ACCOUNT_ROW);
        screen_put(screen, STYLE_BOLD, "%11s", as_size((double)bytes).text);
        screen_put(screen, STYLE_FAINT, "%5.0f%%", 100.0 * (double)bytes / (double)total);
        screen_put(screen, STYLE_PLAIN, "  %s", account_label(row));
    }
    if (advice) {
        screen_row(screen, 0);
        put_advice(screen, advice);
    }
}
