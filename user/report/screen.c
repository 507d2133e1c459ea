#include "report/screen.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/text.h"

#define HANGING_INDENT "  "
/* A narrower terminal wraps the rows itself, and longer rows would be hard to read. */
#define COLUMNS_MIN 60
#define COLUMNS_MAX 160

struct row {
    GString *text;    /* includes escape sequences */
    unsigned columns; /* the width that the text has on a terminal */
    unsigned rank;
};

struct screen {
    GArray *rows;
    unsigned height, width;
    bool uses_colour;
};

static void row_clear(gpointer row)
{
    g_string_free(((struct row *)row)->text, TRUE);
}

struct screen *screen_new(const struct report_options *options)
{
    struct screen *screen = g_new(struct screen, 1);
    *screen = (struct screen){
        g_array_new(FALSE, FALSE, sizeof(struct row)), options->rows ? options->rows : SCREEN_ROWS - 1,
        options->columns ? CLAMP(options->columns, COLUMNS_MIN, COLUMNS_MAX) : SCREEN_COLUMNS,
        options->uses_colour};
    g_array_set_clear_func(screen->rows, row_clear);
    return screen;
}

void screen_free(struct screen *screen)
{
    if (!screen)
        return;
    g_array_unref(screen->rows);
    g_free(screen);
}

static struct row *row_at(const struct screen *screen, guint index)
{
    assert(index < screen->rows->len);
    return &g_array_index(screen->rows, struct row, index);
}

void screen_row(struct screen *screen, unsigned rank)
{
    g_array_append_vals(screen->rows, &(struct row){g_string_new(NULL), 0, rank}, 1);
}

unsigned screen_columns_left(const struct screen *screen)
{
    return screen->width - row_at(screen, screen->rows->len - 1)->columns;
}

void screen_put(struct screen *screen, const char *style, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *raw = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autoptr(GString) text = g_string_new(NULL);
    append_printable(text, raw, "");
    clip_end(text, screen_columns_left(screen));

    struct row *row = row_at(screen, screen->rows->len - 1);
    row->columns += text_columns(text->str);
    if (screen->uses_colour && *style && text->len)
        g_string_append_printf(row->text, "\033[%sm%s\033[0m", style, text->str);
    else
        g_string_append(row->text, text->str);
}

unsigned screen_columns(const struct screen *screen)
{
    return screen->width;
}

bool screen_is_at_blank_row(const struct screen *screen)
{
    return screen_columns_left(screen) == screen->width;
}

static void continue_in_new_row(struct screen *screen, unsigned indent)
{
    screen_row(screen, row_at(screen, screen->rows->len - 1)->rank);
    screen_put(screen, STYLE_PLAIN, "%*s", (int)indent, "");
}

/* Moves to where printable text should start: after the gap, or in a new row if that has more room for it. */
static void make_room(struct screen *screen, const char *text, unsigned gap, unsigned indent)
{
    unsigned left = screen_columns_left(screen);
    if (gap + text_columns(text) <= left || left >= screen->width - indent + gap)
        screen_put(screen, STYLE_PLAIN, "%*s", (int)gap, "");
    else
        continue_in_new_row(screen, indent);
}

/* Returns how many bytes of printable text to put in a row: all, or up to a space, or else as many as fit. */
static size_t bytes_that_fit(const char *text, unsigned columns)
{
    const char *end = text, *space = NULL;
    for (unsigned used = 0; *end; end = g_utf8_next_char(end)) {
        g_autofree char *character = g_utf8_substring(end, 0, 1);
        space = *end == ' ' && end > text ? end : space;
        used += text_columns(character);
        if (used > columns)
            return (space ? space : end) - text;
    }
    return end - text;
}

void screen_put_wrapped(struct screen *screen, const char *style, const char *text, unsigned gap,
                        unsigned indent)
{
    g_autoptr(GString) printable = g_string_new(NULL);
    append_printable(printable, text, "");
    if (printable->len)
        make_room(screen, printable->str, gap, indent);
    for (const char *rest = printable->str; *rest;) {
        size_t bytes = bytes_that_fit(rest, screen_columns_left(screen));
        screen_put(screen, style, "%.*s", (int)bytes, rest);
        rest += bytes + (rest[bytes] == ' ');
        if (*rest)
            continue_in_new_row(screen, indent);
    }
}

void screen_put_or_clip(struct screen *screen, const char *style, const char *text, unsigned gap,
                        unsigned indent)
{
    g_autoptr(GString) printable = g_string_new(NULL);
    append_printable(printable, text, "");
    make_room(screen, printable->str, gap, indent);
    screen_put(screen, style, "%s", printable->str);
}

/* Wraps the text only at the spaces that follow `ending`, which may be empty. */
static void put_wrapped(struct screen *screen, unsigned rank, const char *style, const char *text,
                        const char *ending)
{
    g_autofree char *separator = g_strconcat(ending, " ", NULL);
    g_auto(GStrv) parts = g_strsplit(text, separator, 0);
    g_autoptr(GString) line = g_string_new(parts[0]);
    for (char **part = parts; *part;) {
        if (*++part)
            g_string_append(line, ending);
        if (*part && text_columns(line->str) + 1 + text_columns(*part) + (part[1] ? strlen(ending) : 0) <=
                         screen->width) {
            g_string_append_printf(line, " %s", *part);
            continue;
        }
        screen_row(screen, rank);
        screen_put(screen, style, "%s", line->str);
        g_string_printf(line, HANGING_INDENT "%s", *part ? *part : "");
    }
}

void screen_paragraph(struct screen *screen, unsigned rank, const char *style, const char *text)
{
    put_wrapped(screen, rank, style, text, "");
}

void screen_list(struct screen *screen, unsigned rank, const char *style, const char *text)
{
    put_wrapped(screen, rank, style, text, ",");
}

void put_sparkline(struct screen *screen, const char *style, const GArray *series, bool has_spikes)
{
    static const char *const bars[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    int64_t length_ms = series_last(series)->end_ms;
    double cells[SPARK_CELLS], bottom = (double)series_point(series, 0)->low, top = bottom + 1;
    for (int i = 0; i < SPARK_CELLS; i++) {
        struct point point =
            series_over(series, length_ms * i / SPARK_CELLS, length_ms * (i + 1) / SPARK_CELLS);
        cells[i] = (double)(has_spikes ? point.high : point.mean);
        /* Spikes in adjacent cells would look like a plateau, so the second cell shows its minimum. */
        if (has_spikes && i && cells[i - 1] >= 0.75 * cells[i])
            cells[i] = (double)point.low;
        bottom = fmin(bottom, cells[i]);
        top = fmax(top, cells[i]);
    }
    g_autoptr(GString) text = g_string_new(NULL);
    for (int i = 0; i < SPARK_CELLS; i++)
        g_string_append(text,
                        bars[lround((G_N_ELEMENTS(bars) - 1) * (cells[i] - bottom) / fmax(top - bottom, 1))]);
    screen_put(screen, style, "%s", text->str);
}

unsigned screen_cutoff(const struct screen *screen)
{
    unsigned cutoff = G_MAXUINT;
    for (guint i = 0; i < screen->rows->len; i++) {
        unsigned rank = row_at(screen, i)->rank, count = 0;
        for (guint j = 0; j < screen->rows->len; j++)
            count += row_at(screen, j)->rank <= rank;
        cutoff = rank && count > screen->height ? MIN(cutoff, rank) : cutoff;
    }
    return cutoff;
}

void screen_write(const struct screen *screen, FILE *out)
{
    unsigned cutoff = screen_cutoff(screen);
    g_autoptr(GString) all = g_string_new(NULL);
    for (guint i = 0; i < screen->rows->len; i++) {
        if (row_at(screen, i)->rank < cutoff)
            g_string_append_printf(all, "%s\n", row_at(screen, i)->text->str);
    }
    fputs(all->str, out);
}
