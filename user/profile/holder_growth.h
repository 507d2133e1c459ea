/*
 * Compares successive scans to find the holders that grow. docs/reference/holders.md describes the rules. Any
 * thread may call these functions, one thread at a time for each struct holders that is changed.
 */
#pragma once

#include "profile/holders.h"

/*
 * Extends the timelines of the `previous` scan with the new scan `now`, gives each holder its verdict, and
 * ranks the holders. For the first scan, `previous` is NULL. `all_sizes` has the struct process_sizes of the
 * new scan, whose moves take their history with them; it may be NULL. `now_ms` is the time since the first
 * scan.
 */
void holders_track_growth(struct holders *now, const struct holders *previous, const GPtrArray *all_sizes,
                          int64_t now_ms);

/*
 * Makes the timelines, gains and verdicts of `now` relative to `base`, an earlier scan of the same run. The
 * sizes do not change. Both scans must have timelines.
 */
void holders_rebase(struct holders *now, const struct holders *base);

/*
 * Adds a copy of another run's scan to `whole`, with the timelines lined up at their ends. `labels` maps the
 * process label of each reference path of `part`, by address, to the label that it gets in `whole`.
 */
void holders_merge(struct holders *whole, const struct holders *part, GHashTable *labels);
