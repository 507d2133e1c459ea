/*
 * The sentences about a heap scan that the summary, the JSON, the HTML page and stderr share. A snapshot that
 * is passed in must have holders.
 *
 * Each sentence is one line of printable text. The caller owns every `char *` and GStrv that is returned. Any
 * thread may call these functions.
 */
#pragma once

#include "profile/snapshot.h"

/* Returns the headline: "train.py (CPython 3.11) holds 612 MiB in 2,010,000 objects." */
char *describe_scan(const struct snapshot *snapshot);

/*
 * Says how much of the job the scan accounts for: "That is 71% of its 860 MiB of resident memory; 21 MiB is
 * unexplained."
 */
char *describe_coverage(const struct holders *holders);

/* Returns what to call a part of the job's resident memory. */
const char *account_label(enum account_row row);

/* Returns all the parts, as scan_account() gives them, in one sentence. */
char *describe_account(const int64_t rows[ACCOUNT_ROWS]);

/* Returns the next step to take if much of the job's memory is unexplained, and otherwise NULL. */
const char *advice_on_unexplained(const struct holders *holders);

/* Returns a sentence for each thing that the scan missed or may have wrong, the most serious first. */
GStrv describe_gaps(const struct snapshot *snapshot);

/*
 * Says which processes have the holder and what it contains: "in 2 × train.py worker: list → 600,000 dict".
 * The result may be empty.
 */
char *describe_holder(const struct snapshot *snapshot, const struct holder *holder);

/* Returns what the user should know before trying to free the holder, or NULL if there is nothing to say. */
char *advice_on(const struct snapshot *snapshot, const struct holder *holder);
