/* The three tables of the live view: their columns, and the rows that a snapshot gives. One thread at a time
 * uses them. */
#pragma once

#include "base/units.h"
#include "leaks/answer.h"

enum table {
    TABLE_LEAKS,
    TABLE_HOLDERS,
    TABLE_LINES,
    TABLES
};

#define NUMBERS_MAX 4

struct table_layout {
    const char *title;
    unsigned numbers; /* how many columns of numbers come before the name */
    struct column {
        const char *title;
        struct short_text (*format)(double value);
    } columns[NUMBERS_MAX];
};

extern const struct table_layout table_layouts[TABLES];

/* Its pointers, other than the texts, borrow from the snapshot and its answer. */
struct row {
    char *name, *remark;
    double numbers[NUMBERS_MAX]; /* 0 is shown as a blank */
    enum verdict verdict;
    struct leak leak;            /* all zeros outside the table of leaks */
    const struct holder *holder; /* may be NULL */
    struct line_key line;        /* set if `has_line` is */
    bool has_line;
};

/*
 * Returns the rows of a table, in an array that owns them. `process` is the label of the only process to
 * show, or NULL.
 */
GPtrArray *rows_of(enum table table, const struct snapshot *snapshot, const struct answer *answer,
                   const char *process);

/* Returns the sorted labels of the snapshot's processes. The caller frees the array, which borrows them. */
GPtrArray *process_labels(const struct snapshot *snapshot);

/* Returns whether something of the process `label`, which may be NULL, is shown when `process` has been
 * chosen. */
static inline bool is_in_process(const char *label, const char *process)
{
    return !process || g_strcmp0(label, process) == 0;
}
