/*
 * The full-screen view of `pyheapbpf top`. It has a thread of its own and its own copy of each snapshot, so a
 * terminal that accepts no output cannot block the profiler. Only the main thread calls these functions, and
 * there can be only one view in a program.
 */
#pragma once

#include "base/error.h"
#include "base/writer.h"
#include "top/state.h"

struct top_settings {
    enum view view;     /* the lines are sorted by it at first */
    bool shows_holders; /* the holders have the cursor at first */
    /* Writes a file. It is called from a task of `writer`, on the view's thread. */
    bool (*save)(struct writer *writer, const char *path, GBytes *contents, GError **error);
};

struct top;

/* Checks the terminal, and does not change it yet. Returns NULL and sets `error` if it cannot show the view.
 */
struct top *top_new(struct top_settings settings, GError **error);

/* Closes the view and restores the terminal. It waits at most two seconds for a terminal that has stalled. */
void top_free(struct top *top);

/* Shows a snapshot, and takes ownership of its recording. The first call opens the view. */
void top_show(struct top *top, GBytes *recording, enum top_source source);

/* Makes the later tasks of a writer wait until the view has closed. */
void top_hold_back(struct top *top, struct writer *writer);

/* Returns whether the user has left the view, or the terminal has gone. */
bool top_has_closed(struct top *top);
