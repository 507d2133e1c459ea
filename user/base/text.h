/* Text from the target is untrusted: it may hold terminal escapes, line breaks, separators or invalid UTF-8.
 */
#pragma once

#include <glib.h>

/* Appends `text` as one line of valid UTF-8, with \xNN for each byte that is unprintable or in `separators`.
 */
void append_printable(GString *out, const char *text, const char *separators);

/* The next four take printable text, and count the columns that a terminal gives it. */
unsigned text_columns(const char *text);

/* If the text is too wide, these put "…" in place of its end, or of its middle. */
void clip_end(GString *text, unsigned columns);
void clip_middle(GString *text, unsigned columns);

#define PATH_ARROW " → "

/* The same for links with arrows between them. Those after the first go whole, until only the last is left.
 */
void clip_path(GString *text, unsigned columns);

/* -1 if it is not among them, or is NULL. */
int index_of_name(const char *name, const char *const *names, int count);

/* The lines of a file; none if it cannot be read. */
GStrv read_lines(const char *path);
