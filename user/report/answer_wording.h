/*
 * The titles that the HTML page, the live view, the flame graphs and the checks give to an answer and its
 * leaks.
 *
 * The caller owns every `char *` that is returned. A text can include text from the target, which its writer
 * must escape. Any thread may call these functions.
 */
#pragma once

#include "leaks/answer.h"
#include "report/report.h"

/* How an answer should look at first sight. */
enum tone {
    TONE_LEAK,
    TONE_DOUBT,
    TONE_CLEAR,
    TONE_NEUTRAL, /* one scan, which does not look for leaks */
};

enum tone answer_tone(const struct snapshot *snapshot, const struct answer *answer);

/* Returns the answer in a few words, such as "2 leaks, growing by 3.40 MiB/s". It counts GPU leaks too. */
char *title_answer(const struct snapshot *snapshot, const struct answer *answer);

/* Returns what to call a leak in a list: its holder, or else its resource or its kind of memory. */
char *name_leak(const struct leak *leak);

/* Returns what the bytes of the chosen view are, such as "gained and still held". The text is static. */
const char *view_meaning(const struct report_options *options);
