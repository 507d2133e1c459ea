#include "base/text.h"
#include "report/report.h"

#define LINES_SHOWN 10

static const char *const view_titles[VIEWS] = {
    [VIEW_LIVE] = "gained and still held after",
    [VIEW_ALLOC] = "allocated, freed or not, in",
    [VIEW_PEAK] = "held at the peak of",
};

struct line_total {
    const struct frame *frame; /* NULL for a kind that has no stack */
    uint64_t bytes;
    uint64_t kind_bytes[KINDS];
};

/* The innermost frame that the user wrote; failing that, the innermost. */
static const struct frame *blamed_frame(const struct stack *innermost)
{
    const struct frame *fallback = innermost->frame;
    for (const struct stack *stack = innermost; stack; stack = stack->caller) {
        if (stack->frame->path && !stack->frame->in_library)
            return stack->frame;
    }
    return fallback;
}

static int larger_first(gconstpointer left, gconstpointer right)
{
    uint64_t a = (*(const struct line_total *const *)left)->bytes;
    uint64_t b = (*(const struct line_total *const *)right)->bytes;
    return (a < b) - (a > b);
}

static GPtrArray *rank_lines(const struct snapshot *snapshot, enum view view)
{
    GPtrArray *lines = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GHashTable) by_frame = g_hash_table_new(NULL, NULL);
    g_autoptr(GPtrArray) entries = snapshot_ranked(snapshot, view);
    for (guint i = 0; i < entries->len; i++) {
        const struct entry *entry = entries->pdata[i];
        const struct frame *frame = entry->stack ? blamed_frame(entry->stack) : NULL;
        gconstpointer key = frame ? (gconstpointer)frame : kind_names[entry->kind];
        struct line_total *line = g_hash_table_lookup(by_frame, key);
        if (!line) {
            line = g_new0(struct line_total, 1);
            line->frame = frame;
            g_hash_table_insert(by_frame, (gpointer)key, line);
            g_ptr_array_add(lines, line);
        }
        line->bytes += entry->bytes[view];
        line->kind_bytes[entry->kind] += entry->bytes[view];
    }
    g_ptr_array_sort(lines, larger_first);
    return lines;
}

static void append_line(GString *text, const struct line_total *line)
{
    if (line->frame)
        append_frame(text, line->frame);
    for (enum kind kind = 0; kind < KINDS; kind++) {
        if (kind != KIND_MALLOC && line->kind_bytes[kind] > line->bytes / 2)
            g_string_append_printf(text, "%s[%s]", line->frame ? "  " : "", kind_names[kind]);
    }
}

static void write_row(FILE *out, uint64_t bytes, uint64_t total, const char *text)
{
    g_autofree char *size = format_bytes(bytes);
    fprintf(out, "%12s %4.0f%%  %s\n", size, 100.0 * (double)bytes / (double)total, text);
}

void write_summary(FILE *out, const struct snapshot *snapshot, const struct report_options *options)
{
    uint64_t total = snapshot->totals.bytes[options->view];
    g_autofree char *size = format_bytes(total);
    if (options->moment)
        fprintf(out, "%s  ", options->moment);
    fprintf(out, "%s %s %.1f s\n", size, view_titles[options->view], snapshot->watched_seconds);

    g_autoptr(GPtrArray) lines = rank_lines(snapshot, options->view);
    g_autoptr(GString) text = g_string_new(NULL);
    uint64_t rest = total;
    for (guint i = 0; i < MIN(lines->len, LINES_SHOWN); i++) {
        const struct line_total *line = lines->pdata[i];
        append_line(g_string_truncate(text, 0), line);
        write_row(out, line->bytes, total, text->str);
        rest -= line->bytes;
    }
    if (rest) {
        g_string_printf(text, "%u more", lines->len - LINES_SHOWN);
        write_row(out, rest, total, text->str);
    }
}
