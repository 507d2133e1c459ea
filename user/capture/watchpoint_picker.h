/*
 * Finds the keeping lines of accumulation points. It watches their lengths or variables in turn, since a
 * thread has only four debug registers. Only the main thread calls it.
 */
#pragma once

#include "collect/collector.h"
#include "leaks/search.h"

struct watchpoint_picker;

/* Never returns NULL. The collector must outlive the picker. */
struct watchpoint_picker *watchpoint_picker_new(struct collector *collector);
/* Disarms all watchpoints. Accepts NULL. */
void watchpoint_picker_free(struct watchpoint_picker *picker);

/*
 * Makes the fastest of `candidates`, an array of struct candidate, the points to watch. `is_new_scan` says
 * whether their words have been found anew, so that a watch that showed nothing is worth another try.
 */
void watchpoint_picker_aim(struct watchpoint_picker *picker, const GArray *candidates, bool is_new_scan);

/* Ends the watches that are done, and starts those that wait. Call it a few times a second. */
void watchpoint_picker_poll(struct watchpoint_picker *picker);

/* Disarms all watchpoints for good, and keeps what they have found. */
void watchpoint_picker_stop(struct watchpoint_picker *picker);

/*
 * Returns what is known of the keeping line of a candidate, whose allocating lines must be set. The texts are
 * valid until the picker is next called.
 */
struct keeping_line watchpoint_picker_result(struct watchpoint_picker *picker,
                                             const struct candidate *candidate);
