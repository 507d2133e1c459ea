#include "top/draw.h"

#include <curses.h>
#include <math.h>

#include "base/log.h"
#include "base/text.h"
#include "report/answer_wording.h"
#include "report/gpu_wording.h"
#include "report/holder_wording.h"
#include "report/leak_wording.h"
#include "report/wording.h"

#define NUMBER_COLUMNS 11
#define AXIS_COLUMNS 10
#define CHART_LINES_MIN 20
#define DETAIL_INDENT 4

static const attr_t verdict_styles[VERDICT_NONE + 1] = {
    [VERDICT_GROWING] = COLOR_PAIR(COLOR_RED),      [VERDICT_INCONCLUSIVE] = COLOR_PAIR(COLOR_MAGENTA),
    [VERDICT_SPIKE] = COLOR_PAIR(COLOR_YELLOW),     [VERDICT_LEVELLED] = COLOR_PAIR(COLOR_GREEN),
    [VERDICT_RECLAIMABLE] = COLOR_PAIR(COLOR_CYAN),
};

/* Everything on the screen goes through this, which escapes it and cuts it to the row. Returns the next
 * column. */
static int put(int y, int x, attr_t style, const char *text)
{
    g_autoptr(GString) printable = g_string_new(NULL);
    append_printable(printable, text, "");
    if (x >= COLS)
        return x;
    clip_end(printable, COLS - x);
    attrset(style);
    mvaddstr(y, x, printable->str);
    return x + (int)text_columns(printable->str);
}

static void fill_row(int y, attr_t style)
{
    attrset(style);
    mvhline(y, 0, ' ', COLS);
}

/* Appends printable rows that fit on the screen. It breaks the text at spaces where it can. */
static void wrap(GPtrArray *rows, const char *text, int indent)
{
    g_autoptr(GString) rest = g_string_new(NULL);
    append_printable(rest, text, "");
    for (int used = 0; rest->len; used = MIN(indent, COLS / 2)) {
        g_autoptr(GString) row = g_string_new(rest->str);
        clip_end(row, MAX(COLS - used, 8));
        if (!g_str_equal(row->str, rest->str)) {
            const char *space = strrchr(row->str, ' ');
            g_string_truncate(row, space && space > row->str + row->len / 2 ? (gsize)(space - row->str) + 1
                                                                            : row->len - strlen("…"));
        }
        g_ptr_array_add(rows, g_strdup_printf("%*s%s", used, "", row->str));
        g_string_erase(rest, 0, (gssize)MAX(row->len, 1));
    }
}

/* Returns the next free row. `text` may be NULL. */
static int put_paragraph(int y, int rows_max, attr_t style, const char *text)
{
    g_autoptr(GPtrArray) rows = g_ptr_array_new_with_free_func(g_free);
    wrap(rows, text ? text : "", 0);
    for (int i = 0; i < MIN((int)rows->len, rows_max); i++) {
        g_autofree char *row = g_strconcat(
            rows->pdata[i], i + 1 == rows_max && i + 1 < (int)rows->len ? rows->pdata[i + 1] : NULL, NULL);
        put(y++, 0, style, row);
    }
    return y;
}

static struct short_text clock_of(const struct snapshot *snapshot, double seconds_before)
{
    g_autoptr(GDateTime) time =
        g_date_time_new_from_unix_local(snapshot->time_us / G_USEC_PER_SEC - llround(seconds_before));
    g_autofree char *text =
        time ? g_date_time_format(time, snapshot->watched_seconds > 12 * 3600 ? "%m-%d %H:%M" : "%H:%M:%S")
             : NULL;
    return short_text("%s", text ? text : "");
}

static int draw_answer(const struct top_state *state)
{
    static const char *const sources[] = {
        [TOP_LIVE] = "live", [TOP_ENDED] = "the target has ended", [TOP_RECORDING] = "recording"};
    static const attr_t tones[] = {[TONE_LEAK] = COLOR_PAIR(COLOR_RED),
                                   [TONE_DOUBT] = COLOR_PAIR(COLOR_YELLOW),
                                   [TONE_CLEAR] = COLOR_PAIR(COLOR_GREEN),
                                   [TONE_NEUTRAL] = A_NORMAL};
    const struct snapshot *snapshot = state->snapshot;
    bool is_scan = snapshot_is_only_scan(snapshot);
    g_autofree char *title = title_answer(snapshot, state->answer), *kill = describe_kill(snapshot, true);
    g_autofree char *headline = is_scan ? describe_scan(snapshot) : describe_growth(snapshot);
    g_autofree char *outlook =
        is_scan ? describe_coverage(snapshot->holders) : describe_outlook(snapshot, state->answer);
    g_autofree char *gpus = snapshot->gpu ? describe_gpus(snapshot->gpu) : NULL;
    attr_t tone = tones[answer_tone(snapshot, state->answer)];
    struct short_text when = short_text("%s, %s ", sources[state->source], clock_of(snapshot, 0).text);
    fill_row(0, tone | A_REVERSE);
    int x = put(0, 1, tone | A_REVERSE | A_BOLD, title);
    put(0, MAX(COLS - (int)strlen(when.text), x + 2), tone | A_REVERSE, when.text);
    int rows = MIN(LINES / 10, 2), y = put_paragraph(1, rows, COLOR_PAIR(COLOR_RED) | A_BOLD, kill);
    y = put_paragraph(y, MIN(rows, 1), A_NORMAL, gpus);
    return put_paragraph(put_paragraph(y, rows, A_NORMAL, headline), rows, tone, outlook);
}

/* Draws the job's memory use, from its lowest to its highest. Returns the next free row. */
static int draw_chart(const struct snapshot *snapshot, int y, int height)
{
    static const char *const bars[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    const GArray *series = snapshot->gauges[GAUGE_TOTAL];
    int width = MAX(COLS - AXIS_COLUMNS, 1);
    int64_t end_ms = snapshot_end_ms(snapshot);
    g_autofree double *cells = g_new(double, width);
    double low = INFINITY, high = -INFINITY, base = (double)snapshot->run.baseline_bytes;
    for (int i = 0; i < width; i++) {
        struct point point = series_over(series, end_ms * i / width, end_ms * (i + 1) / width);
        cells[i] = (double)point.high;
        low = fmin(low, cells[i]);
        high = fmax(high, cells[i]);
    }
    /* Noise must not fill the chart. */
    high = fmax(high, low + fmax(base / 50, 1 << 20));
    for (int row = 0; row < height; row++) {
        g_autoptr(GString) text = g_string_new(NULL);
        for (int i = 0; i < width; i++) {
            long eighths =
                1 + lround((8 * height - 1) * (cells[i] - low) / (high - low)) - 8 * (height - 1 - row);
            g_string_append(text, bars[CLAMP(eighths, 0, 8)]);
        }
        put(y + row, AXIS_COLUMNS, COLOR_PAIR(COLOR_BLUE), text->str);
    }
    put(y, 0, A_DIM, short_text("%9s", as_size(base + high).text).text);
    put(y + height - 1, 0, A_DIM, short_text("%9s", as_size(base + low).text).text);
    struct short_text end = clock_of(snapshot, 0);
    put(y + height, AXIS_COLUMNS, A_DIM, clock_of(snapshot, snapshot->watched_seconds).text);
    put(y + height, AXIS_COLUMNS + width / 2 - 8, A_DIM, "total memory use");
    put(y + height, MAX(COLS - (int)strlen(end.text), 0), A_DIM, end.text);
    return y + height + 1;
}

static void draw_heading(const struct top_state *state, enum table index, int y)
{
    const struct table_layout *layout = &table_layouts[index];
    const struct table_state *table = &state->tables[index];
    attr_t style = A_BOLD | (index == state->focus ? A_REVERSE : A_UNDERLINE);
    fill_row(y, style);
    int x = 0;
    for (unsigned i = 0; i <= layout->numbers; i++) {
        const char *mark = i != table->sort_column                        ? ""
                           : table->is_reversed != (i == layout->numbers) ? "↑"
                                                                          : "↓";
        const char *title = i < layout->numbers ? layout->columns[i].title : layout->title;
        int end = i < layout->numbers ? (int)(i + 1) * NUMBER_COLUMNS - (int)strlen(title) - !!*mark : x + 2;
        x = put(y, end, style, short_text("%s%s", mark, title).text);
    }
    if (table->shown->len < table->all->len)
        put(y, x, style, short_text(": %u of %u match", table->shown->len, table->all->len).text);
    else if (table->all->len)
        put(y, x, style, short_text(": %u", table->all->len).text);
}

static void draw_row(const struct row *row, const struct table_layout *layout, int y, attr_t cursor)
{
    fill_row(y, cursor);
    for (unsigned i = 0; i < layout->numbers; i++) {
        if (row->numbers[i])
            put(y, (int)i * NUMBER_COLUMNS, cursor,
                short_text("%*s", NUMBER_COLUMNS, layout->columns[i].format(row->numbers[i]).text).text);
    }
    int x = put(y, (int)layout->numbers * NUMBER_COLUMNS + 2,
                A_BOLD | (cursor ? cursor : verdict_styles[row->verdict]), row->name);
    put(y, x + 2, cursor ? cursor : A_DIM, row->remark);
}

static const char *explain_no_rows(const struct top_state *state, enum table index)
{
    if (state->tables[index].all->len)
        return "No row matches the filter. Press Esc to clear it.";
    if (index == TABLE_HOLDERS && !state->snapshot->holders)
        return state->source == TOP_LIVE ? "No scan has finished yet." : "The job was not scanned.";
    return state->process         ? "None in this process. Press p for the next one."
           : index == TABLE_LEAKS ? "None has been found."
                                  : "Nothing was sampled.";
}

static void draw_table(struct top_state *state, enum table index, int y, int height)
{
    struct table_state *table = &state->tables[index];
    int count = (int)table->shown->len;
    table->height = height;
    table->first =
        CLAMP(MIN(table->first, MAX(count - height, 0)), table->cursor - height + 1, table->cursor);
    draw_heading(state, index, y++);
    if (!count)
        put(y, 2, A_DIM, explain_no_rows(state, index));
    for (int i = table->first; i < MIN(table->first + height, count); i++)
        draw_row(table->shown->pdata[i], &table_layouts[index], y++,
                 index == state->focus && i == table->cursor ? A_REVERSE : A_NORMAL);
}

/* The leaks get up to half of the rows. With too few rows for three tables, only the one with the cursor
 * shows. */
static void draw_tables(struct top_state *state, int y, int end)
{
    int rows = end - y - TABLES;
    if (rows < TABLES) {
        draw_table(state, state->focus, y, MAX(end - y - 1, 1));
        return;
    }
    int leaks = CLAMP((int)state->tables[TABLE_LEAKS].shown->len, 1, rows / 2);
    int lines = CLAMP((int)state->tables[TABLE_LINES].shown->len, 1, (rows - leaks + 1) / 2);
    int holders = CLAMP((int)state->tables[TABLE_HOLDERS].shown->len, 1, rows - leaks - lines);
    draw_table(state, TABLE_LEAKS, y, leaks);
    draw_table(state, TABLE_HOLDERS, y + leaks + 1, holders);
    draw_table(state, TABLE_LINES, y + leaks + holders + 2, rows - leaks - holders);
}

static void draw_details(struct top_state *state, int y, int end)
{
    g_autoptr(GPtrArray) rows = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; i < state->details->len; i++)
        wrap(rows, state->details->pdata[i], DETAIL_INDENT);
    state->details_height = end - y;
    state->details_first = MAX(MIN(state->details_first, (int)rows->len - state->details_height), 0);
    for (int i = state->details_first; i < (int)rows->len && y < end; i++)
        put(y++, 0, *(const char *)rows->pdata[i] == ' ' ? A_NORMAL : A_BOLD, rows->pdata[i]);
}

/* Returns what the user should know about the figures, in one line. The caller frees it. */
static char *describe_doubts(const struct snapshot *snapshot)
{
    g_auto(GStrv) caveats =
        snapshot_is_only_scan(snapshot) ? describe_gaps(snapshot) : describe_caveats(snapshot);
    g_autofree char *joined = g_strjoinv(" ", caveats),
                    *statistics = snapshot_is_only_scan(snapshot) ? g_strdup("") : describe_run(snapshot);
    g_autofree char *shortfall = describe_scan_shortfall(snapshot),
                    *warning = log_latest_warnings(&(unsigned){1});
    return g_strstrip(g_strjoin(" ", g_strdelimit(warning, "\n", ' '), statistics, shortfall ? shortfall : "",
                                joined, NULL));
}

/* Draws the rows at the bottom, and returns the first of them. */
static int draw_footer(const struct top_state *state)
{
    int y = LINES - 1;
    put(y, 0, A_DIM,
        state->is_typing ? "Enter keeps the filter   Esc clears it"
        : state->details ? "Esc back   arrows, PgUp and PgDn scroll   w save   q quit"
                         : "Tab table  Enter open  s sort  r reverse  / filter  p process  w save  q quit");
    if (state->message->len)
        put(--y, 0, A_BOLD, state->message->str);
    g_autofree char *filter = g_strconcat("Filter: ", state->filter->str, state->is_typing ? "_" : "", NULL);
    if (state->is_typing || state->filter->len)
        put(--y, 0, A_BOLD, filter);
    g_autofree char *process =
        g_strconcat("Only ", state->process, "; chart and verdicts are the whole job's", NULL);
    if (state->process)
        put(--y, 0, A_BOLD, process);
    g_autofree char *doubts = state->snapshot ? describe_doubts(state->snapshot) : NULL;
    g_autoptr(GPtrArray) rows = g_ptr_array_new_with_free_func(g_free);
    wrap(rows, doubts ? doubts : "", 0);
    int count = MIN((int)rows->len, LINES / 12);
    put_paragraph(y - count, count, A_DIM, doubts);
    return y - count;
}

void top_draw(struct top_state *state)
{
    erase();
    int end = draw_footer(state), y = state->snapshot ? draw_answer(state) : 0;
    if (state->details) {
        draw_details(state, y + 1, end);
    } else if (state->snapshot) {
        if (LINES >= CHART_LINES_MIN && !snapshot_is_only_scan(state->snapshot))
            y = draw_chart(state->snapshot, y, CLAMP(LINES / 6 - 1, 3, 10));
        draw_tables(state, y, end);
    }
    refresh();
}
