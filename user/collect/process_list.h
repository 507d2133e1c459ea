/*
 * Adds the job's processes to snapshots: who they are, their memory limits, and the latest OOM kill. Only the
 * main thread uses it, and holds the collect lock when it passes a job.
 */
#pragma once

#include "collect/job.h"

struct process_list;

struct process_list *process_list_new(void);
void process_list_free(struct process_list *process_list);

/* Reads the memory limits for the next snapshot. It releases the collect lock while it reads cgroup files. */
void process_list_read_limits(struct process_list *process_list, const struct job *job);

/*
 * Records the OOM-killed processes that no snapshot has reported yet. The snapshot must have its entries
 * already. `with_labels` says whether those carry the label of their process.
 */
void process_list_note_kills(struct process_list *process_list, const struct job *job,
                             struct snapshot *snapshot, bool with_labels);

/* Fills in the snapshot's processes, its OOM kill, its memory limit and the name of the run. */
void process_list_describe(struct process_list *process_list, const struct job *job,
                           struct snapshot *snapshot, bool with_labels);

/* Marks the frames that the recorded OOM kill refers to. */
void process_list_mark(const struct process_list *process_list, struct marks *marks);
