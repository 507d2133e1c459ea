/* What a snapshot says of the job's processes: who they are, their limits, and the last OOM kill. */
#pragma once

#include "collect/event_thread.h"

struct process_list;

struct process_list *process_list_new(void);
void process_list_free(struct process_list *process_list);

/* To be called before each snapshot, while the drain runs. */
void process_list_read_limits(struct process_list *process_list, struct event_thread *events,
                              const struct job *job);

/* The next two are for a snapshot that has its entries. This one takes note of the victims that await their
 * last word. */
void process_list_note_kills(struct process_list *process_list, const struct job *job,
                             struct snapshot *snapshot, bool with_labels);
void process_list_describe(struct process_list *process_list, const struct job *job,
                           struct snapshot *snapshot, bool with_labels);

void process_list_mark(const struct process_list *process_list, struct marks *marks);
