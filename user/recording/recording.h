/* A snapshot as a file: pprof, with all that pprof has no place for in one comment. docs/recordings.md has
 * the format. */
#pragma once

#include "base/error.h"
#include "profile/snapshot.h"

#define RECORDING_VERSION 5
#define RECORDING_EXTENSION ".pb.gz"
#define RECORDING_UNPACKED_BYTES_MAX (256U << 20)

/* Its stacks go into the table. The error says what is wrong, and does not name the file. */
struct snapshot *recording_read(const char *path, struct stack_table *stacks, GError **error);

/* The values of a sample, in their order in the file. */
struct sample_type {
    const char *name, *unit;
    size_t offset; /* in struct entry, or in struct reference_path */
};

#define SAMPLE_TYPES 8
extern const struct sample_type sample_types[SAMPLE_TYPES];

/* These follow if the GPUs were watched, so that no tool adds their bytes to the host's. */
#define GPU_TYPES (SAMPLE_TYPES + 1)
extern const struct sample_type gpu_types[GPU_TYPES];

/* These come last if there is a scan. Its chains are samples of their own kind, whose other values are 0. */
#define PATH_TYPES 3
extern const struct sample_type path_types[PATH_TYPES];
#define REFERENCE_PATH_KIND "held"

static inline size_t recording_value_count(const struct snapshot *snapshot)
{
    return SAMPLE_TYPES + (snapshot->gpu ? GPU_TYPES : 0) + (snapshot->holders ? PATH_TYPES : 0);
}

#define KIND_LABEL "kind"
#define PROCESS_LABEL "process"
