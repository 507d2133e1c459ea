#include "base/text.h"
#include "base/units.h"
#include "profile/lines.h"
#include "report/report.h"

#define LINES_SHOWN 10
#define TEXT_COLUMNS 60

static const char *const view_titles[VIEWS] = {
    [VIEW_LIVE] = "gained and still held after",
    [VIEW_ALLOC] = "allocated, freed or not, in",
    [VIEW_PEAK] = "held at the peak of",
    [VIEW_FAILURE] = "held at the last out-of-memory error of",
};

static void write_row(FILE *out, uint64_t bytes, uint64_t total, const char *text)
{
    struct short_text size = as_size((double)bytes);
    fprintf(out, "%12s %4.0f%%  %s\n", size.text, 100.0 * (double)bytes / (double)total, text);
}

static void write_line(FILE *out, const struct line *line, enum view view, uint64_t total)
{
    g_autoptr(GString) text = g_string_new(NULL);
    g_autoptr(GString) kind = g_string_new(NULL);
    if (line->key.frame)
        append_frame(text, line->key.frame);
    if (line->key.kind != KIND_MALLOC)
        g_string_printf(kind, "%s[%s]", line->key.frame ? "  " : "", kind_names[line->key.kind]);
    clip_middle(text, TEXT_COLUMNS - kind->len);
    write_row(out, line->bytes[view], total, g_string_append(text, kind->str)->str);
}

void write_ranking(FILE *out, const struct snapshot *snapshot, const struct report_options *options)
{
    snapshot = shown_part(snapshot, options);
    uint64_t total = snapshot->totals.bytes[options->view], rest = total;
    struct short_text size = as_size((double)total);
    if (options->moment)
        fprintf(out, "%s  ", options->moment);
    fprintf(out, "%s %s %.1f s\n", size.text, view_titles[options->view], snapshot->watched_seconds);

    g_autoptr(GPtrArray) lines = snapshot_lines(snapshot);
    g_autoptr(GPtrArray) ranked = lines_ranked(lines, options->view);
    for (guint i = 0; i < MIN(ranked->len, LINES_SHOWN); i++) {
        const struct line *line = ranked->pdata[i];
        write_line(out, line, options->view, total);
        rest -= line->bytes[options->view];
    }
    g_autofree char *more = g_strdup_printf("%u more", ranked->len - LINES_SHOWN);
    if (rest)
        write_row(out, rest, total, more);
}
