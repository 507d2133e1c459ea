/* How fast the job grows, and which limit it will meet first. */
#pragma once

#include "profile/snapshot.h"

/* Sets the outlook of a snapshot whose lines are judged. Of several limits, it makes that one the snapshot's.
 */
void snapshot_forecast(struct snapshot *snapshot);
