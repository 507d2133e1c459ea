/*
 * What the live view shows: a snapshot, and the user's choices of table, row, order, filter and process. The
 * choices outlast each snapshot. Only the view's thread uses it.
 */
#pragma once

#include "top/rows.h"

enum top_source {
    TOP_LIVE,
    TOP_ENDED, /* the last snapshot of a target that has ended */
    TOP_RECORDING,
};

struct table_state {
    GPtrArray *all;       /* owns the rows */
    GPtrArray *shown;     /* those that pass the filter, in order */
    unsigned sort_column; /* the name comes after the numbers */
    bool is_reversed;
    int cursor, first, height; /* in rows; drawing sets the last two */
};

struct top_state {
    struct snapshot *snapshot; /* NULL before the first */
    struct stack_table *stacks;
    struct answer *answer;
    enum top_source source;

    struct table_state tables[TABLES];
    enum table focus;
    char *process; /* the label of the only process to show, or NULL */
    GString *filter;
    bool is_typing;     /* keys go to the filter */
    GPtrArray *details; /* from details_of(), as they were when the row was opened; NULL if none is open */
    int details_first, details_height;
    GString *message; /* is shown until the next key */
};

/* Returns a state that the caller frees. `view` chooses the order of the lines. */
struct top_state *top_state_new(enum view view, bool shows_holders);
void top_state_free(struct top_state *state);
DEFINE_SCOPED(top_state)

/* Takes ownership of the snapshot and of its stack table. */
void top_state_set_snapshot(struct top_state *state, struct snapshot *snapshot, struct stack_table *stacks,
                            enum top_source source);

/* Makes the rows again after a choice has changed. A cursor that is past the first row stays with its row. */
void top_state_refresh(struct top_state *state);

/* Returns the row under the table's cursor, or NULL if it shows no rows. */
const struct row *row_at_cursor(const struct table_state *table);
