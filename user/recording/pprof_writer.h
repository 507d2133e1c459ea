/*
 * Writes a snapshot in the gzipped pprof format. Any thread may call these functions. They report no errors,
 * so the caller checks the stream.
 */
#pragma once

#include <stdio.h>

#include "profile/snapshot.h"

/* Chooses the sample type that pprof tools show by default. The file has all the types in any case. */
struct pprof_options {
    enum view view;
    bool shows_gpu, shows_holders;
};

/* Writes a recording, from which recording_read() restores the snapshot. */
void pprof_write_recording(FILE *out, const struct snapshot *snapshot, const struct pprof_options *options);

/*
 * Writes a heap profile as Go's runtime serves it, for continuous profilers to scrape. It has the four heap
 * sample types of host memory and no metadata, so it is not a recording.
 */
void pprof_write_heap_profile(FILE *out, const struct snapshot *snapshot, enum view view);
