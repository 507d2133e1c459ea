/* Writes the summary of a view that has no verdicts: a table of the largest lines. */
#include "base/text.h"
#include "base/units.h"
#include "profile/lines.h"
#include "report/labels.h"
#include "report/report.h"

#define LINES_SHOWN 10
#define TEXT_COLUMNS 60

static const char *const view_titles[VIEWS] = {
    [VIEW_LIVE] = "gained and still held after",
    [VIEW_ALLOC] = "allocated, freed or not, in",
    [VIEW_PEAK] = "held at the peak, in a run of",
    [VIEW_FAILURE] = "held at the last out-of-memory error, in a run of",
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
    const struct frame *frame = line->key.frame;
    if (frame && frame->path)
        append_frame(text, frame);
    else
        append_printable(text, frame ? frame_label(frame) : kind_label(line->key.kind), "");
    if (frame && line->key.kind != KIND_MALLOC)
        g_string_printf(kind, "  # %s", kind_short_label(line->key.kind));
    clip_middle(text, TEXT_COLUMNS - kind->len);
    write_row(out, line->bytes[view], total, g_string_append(text, kind->str)->str);
}

void write_ranking(FILE *out, const struct snapshot *snapshot, const struct report_options *options)
{
    snapshot = shown_part(snapshot, options);
    uint64_t total = snapshot->totals.bytes[options->view], remaining = total;
    struct short_text size = as_size((double)total);
    if (options->moment)
        fprintf(out, "%s  ", options->moment);
    fprintf(out, "%s %s %.1f s\n", size.text, view_titles[options->view], snapshot->watched_seconds);

    g_autoptr(GPtrArray) lines = snapshot_lines(snapshot);
    g_autoptr(GPtrArray) ranked = lines_ranked(lines, options->view);
    for (guint i = 0; i < MIN(ranked->len, LINES_SHOWN); i++) {
        const struct line *line = ranked->pdata[i];
        write_line(out, line, options->view, total);
        remaining -= line->bytes[options->view];
    }
    g_autofree char *more = g_strdup_printf("%u more line%s", ranked->len - LINES_SHOWN,
                                            ranked->len == LINES_SHOWN + 1 ? "" : "s");
    if (remaining)
        write_row(out, remaining, total, more);
}
