/* Adds the answer about leaks to the JSON report. Any thread may call it. */
#pragma once

#include "base/json.h"
#include "leaks/answer.h"

/* Adds "conclusion", the detection floors, "leaks", "filling" and "suspects". */
void json_add_answer(json_object *report, const struct snapshot *snapshot, const struct answer *answer);

/* Adds the keys of one element of "leaks" to `object`. */
void json_fill_leak(json_object *object, const struct snapshot *snapshot, const struct leak *leak);
