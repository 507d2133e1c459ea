/*
 * Connects a command to the full-screen view of `pyheapbpf top`. While the view is open, whatever else is
 * meant for the terminal waits, and it is printed afterwards. Only the main thread calls this module.
 */
#pragma once

#include "cli/options.h"
#include "top/top.h"

struct live_view;

/*
 * Checks the terminal, and does not change it yet. Returns a view that the caller frees, or NULL with `error`
 * set. Call it before any thread but a writer has started.
 */
struct live_view *live_view_new(const struct options *options, GError **error);

/* Closes the view, and frees it. It waits at most two seconds for the terminal. It accepts NULL. */
void live_view_free(struct live_view *view);
DEFINE_SCOPED(live_view)

/* Makes a writer of the terminal, other than that of stderr, wait until the view has closed. */
void live_view_hold_back(struct live_view *view, struct writer *writer);

/* Returns whether it is time for another snapshot. They take a small share of the main thread's time. */
bool live_view_is_due(const struct live_view *view);

/* Shows the snapshot, which the caller keeps. The first call opens the view. */
void live_view_show(struct live_view *view, const struct snapshot *snapshot, enum top_source source);

/* Returns whether the user has left the view. */
bool live_view_has_closed(const struct live_view *view);

/* Waits until the user leaves the view, or a stop signal comes. */
void live_view_wait(struct live_view *view);
