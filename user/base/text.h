/*
 * Escapes, measures and shortens text for display, and has two small helpers for parsing. Text from the
 * target is untrusted: it may contain terminal escapes, line breaks, separators or invalid UTF-8. Any thread
 * may call these functions.
 */
#pragma once

#include <glib.h>

/*
 * Appends `text` to `out` as one line of valid UTF-8. Each byte that is unprintable, or is one of the ASCII
 * characters in `separators`, is written as \xNN.
 */
void append_printable(GString *out, const char *text, const char *separators);

/*
 * Returns how many terminal columns the text takes. Here and in the clip functions, the text must be
 * printable UTF-8, such as append_printable() writes.
 */
unsigned text_columns(const char *text);

/*
 * If the text is wider than `columns`, these shorten it to fit by replacing its end, or its middle, with "…".
 */
void clip_end(GString *text, unsigned columns);
void clip_middle(GString *text, unsigned columns);

/* Separates the steps of a reference path. */
#define PATH_ARROW " → "

/*
 * Shortens a reference path to fit in `columns`. It replaces whole steps with "…", starting at the second,
 * and always keeps the first and the last. If the path is still too wide, it then applies clip_middle().
 */
void clip_path(GString *text, unsigned columns);

/* Returns the index of `name` among the `count` names, or -1 if it is not there. `name` may be NULL. */
int index_of_name(const char *name, const char *const *names, int count);

/*
 * Returns the lines of a file, without their newlines. A final newline gives an empty last line, and a file
 * that cannot be read gives no lines. The caller frees the result with g_strfreev().
 */
GStrv read_lines(const char *path);
