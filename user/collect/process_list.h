/* What a snapshot says of the job's processes: who they are, their limits, and the last OOM kill. */
#pragma once

#include "collect/event_thread.h"

struct roster;

struct roster *roster_new(void);
void roster_free(struct roster *roster);

/* To be called before each snapshot, while the drain runs. */
void roster_read_limits(struct roster *roster, struct drain *drain, const struct job *job);

/* The next two are for a snapshot that has its entries. This one takes note of the victims that await their
 * last word. */
void roster_note_kills(struct roster *roster, const struct job *job, struct snapshot *snapshot,
                       bool with_labels);
void roster_describe(struct roster *roster, const struct job *job, struct snapshot *snapshot,
                     bool with_labels);

void roster_mark(const struct roster *roster, struct marks *marks);
