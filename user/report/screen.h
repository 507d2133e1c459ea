/*
 * Lays out one screen of text. Each row has a rank. If there are more rows than fit, those
 * with the highest ranks are left out, and rows of rank 0 never are. One thread at a time may use each
 * screen.
 */
#pragma once

#include <stdio.h>

#include "base/cleanup.h"
#include "report/report.h"

/* The width of a sparkline, in columns. */
#define SPARK_CELLS 10
/* The indent of the rows that give an item's details. */
#define SCREEN_INDENT "      "

/* Parameters of the terminal's "select graphic rendition" sequence. Join two with ";" to combine them. */
#define STYLE_PLAIN ""
#define STYLE_BOLD "1"
#define STYLE_FAINT "2"
#define STYLE_RED "31"
#define STYLE_GREEN "32"
#define STYLE_YELLOW "33"
#define STYLE_MAGENTA "35"
#define STYLE_CYAN "36"

struct screen;

/* Returns an empty screen with the size and colour setting of `options`. The caller owns it. */
struct screen *screen_new(const struct report_options *options);

/* Frees the screen, which may be NULL. */
void screen_free(struct screen *screen);
DEFINE_SCOPED(screen)

/* Starts a new row, which becomes the current one. */
void screen_row(struct screen *screen, unsigned rank);

/*
 * Adds text to the current row, which must exist. It escapes unprintable bytes and cuts off what does not
 * fit.
 */
void screen_put(struct screen *screen, const char *style, const char *format, ...) G_GNUC_PRINTF(3, 4);

/*
 * Adds text to the current row after a gap of `gap` columns. If it does not fit there, it goes into new rows
 * of the same rank, indented by `indent`. screen_put_wrapped() uses as many rows as it needs, and
 * screen_put_or_clip() only one.
 */
void screen_put_wrapped(struct screen *screen, const char *style, const char *text, unsigned gap,
                        unsigned indent);
void screen_put_or_clip(struct screen *screen, const char *style, const char *text, unsigned gap,
                        unsigned indent);

/* Returns whether the current row, which must exist, is empty. */
bool screen_is_at_blank_row(const struct screen *screen);

/* Returns the screen's width. */
unsigned screen_columns(const struct screen *screen);

/* Returns the number of free columns in the current row, which must exist. */
unsigned screen_columns_left(const struct screen *screen);

/*
 * Adds a sparkline of the series to the current row. Each cell shows the mean of its period or, with
 * `has_spikes`, the maximum.
 */
void put_sparkline(struct screen *screen, const char *style, const GArray *series, bool has_spikes);

/* Adds the text in new rows of one rank, wrapped at spaces, with every row but the first indented. */
void screen_paragraph(struct screen *screen, unsigned rank, const char *style, const char *text);

/* Like screen_paragraph(), but wraps only after the commas of a list. */
void screen_list(struct screen *screen, unsigned rank, const char *style, const char *text);

/* Returns the lowest rank that does not fit on the screen, or G_MAXUINT if all rows fit. */
unsigned screen_cutoff(const struct screen *screen);

/* Writes the rows that fit. The caller checks the stream for errors. */
void screen_write(const struct screen *screen, FILE *out);
