/* Writes a snapshot in pprof's format. */
#pragma once

#include <stdio.h>

#include "profile/snapshot.h"

/* Chooses the sample type that pprof tools show first. The file has all of them. */
struct pprof_options {
    enum view view;
    bool shows_gpu, shows_holders;
};

void pprof_write_recording(FILE *out, const struct snapshot *snapshot, const struct pprof_options *options);
void pprof_write_heap_profile(FILE *out, const struct snapshot *snapshot, enum view view);
