/*
 * Plain names for the kinds of memory and for the frames that stand in for a missing stack. Text that people
 * read uses these. Folded stacks, JSON values, metrics and recordings use the frozen keys in profile/keys.c.
 *
 * Every result is a static string, or is borrowed from the argument. Any thread may call these functions.
 */
#pragma once

#include "profile/finding.h"

/* The greatest width of a kind_short_label(), in columns. */
#define KIND_SHORT_LABEL_COLUMNS 20

/* Returns what a kind of memory is, such as "small Python objects" for "objects, by pool". */
const char *kind_label(enum kind kind);

/* Like kind_label(), but short enough for a column of a table. */
const char *kind_short_label(enum kind kind);

/*
 * Returns the label of a placeholder frame such as "[stack lost]". For any other frame, returns its name,
 * which comes from the target and may not be printable.
 */
const char *frame_label(const struct frame *frame);

/* Returns the name of the placeholder frame at this index, or NULL past the last. */
const char *placeholder_frame(size_t index);

/* Returns why a verdict is inconclusive, such as "too few samples". */
const char *doubt_label(enum doubt doubt);
