/* The text that the live view shows when a row is opened. Any thread may call this. */
#pragma once

#include "top/rows.h"

/*
 * Returns lines of text, in an array that owns them: a leak's source lines, a holder's reference paths, and a
 * line's stacks. A line that does not start with a space is a heading. The text is not yet printable.
 * `process` is as for rows_of().
 */
GPtrArray *details_of(const struct row *row, const struct snapshot *snapshot, const char *process);
