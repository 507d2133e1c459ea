/*
 * The sections of the summary that list holders. The snapshot must have holders. One thread at a time may use
 * each screen.
 *
 * `cutoff` is the result of screen_cutoff() for a trial layout, or G_MAXUINT during that trial. The headings
 * use it to say how many holders do not fit.
 */
#pragma once

#include "report/screen.h"

/* Adds the holders that grow steadily, and then those that grew but not steadily. */
void add_growing_holders(struct screen *screen, const struct snapshot *snapshot, unsigned cutoff);

/* Adds the largest of the other holders. */
void add_largest_holders(struct screen *screen, const struct snapshot *snapshot, unsigned cutoff);

/* Adds the parts of the job's resident memory, if the scan has measured them. */
void add_account(struct screen *screen, const struct holders *holders);
