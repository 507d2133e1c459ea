/*
 * The rows of the summary that give the answer: an entry for each leak, and then one row for each other thing
 * that takes memory. The functions add to the screen, on the thread that uses it.
 */
#pragma once

#include "leaks/answer.h"
#include "report/screen.h"

/* Adds every leak. However small the screen is, each keeps its holder and its line to fix. */
void add_leaks(struct screen *screen, const struct snapshot *snapshot, const struct answer *answer);

/* Adds the suspects, caches, spikes and largest holders. Those of rank `cutoff` and up are only counted. */
void add_other_findings(struct screen *screen, const struct snapshot *snapshot, const struct answer *answer,
                        unsigned cutoff);

/* Adds "file:line function" to the current row. If that does not fit, both parts lose their middle. */
void put_location(struct screen *screen, struct line_key key);
