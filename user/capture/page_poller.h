/* Reads which pages the job has, and sets the profile against the kernel's own figure. For the main thread.
 */
#pragma once

#include "collect/event_thread.h"

struct surveyor;

/* Borrows all. */
struct surveyor *surveyor_new(struct drain *drain, struct job *job, const struct member_tools *tools,
                              bool is_continuous);
void surveyor_free(struct surveyor *surveyor);

/* What is there now is older than the attach. To be called before any event is taken in. It fails if the job
 * stays at a limit on memory. */
bool surveyor_take_baseline(struct surveyor *surveyor, GError **error);

enum survey_need {
    SURVEY_ROUTINE,  /* only if surveys stay a small part of the time */
    SURVEY_INTERVAL, /* for a snapshot that others will follow: if they stay a modest part */
    SURVEY_NOW,
};

void surveyor_survey(struct surveyor *surveyor, enum survey_need need);

/* The kernel's figure at the attach. */
uint64_t surveyor_baseline_bytes(const struct surveyor *surveyor);

/* As of the last survey, with its age at this time. */
struct balance surveyor_balance(const struct surveyor *surveyor, gint64 now_us);
