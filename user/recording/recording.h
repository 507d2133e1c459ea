/*
 * The file format of a recording: a gzipped pprof profile, with one JSON comment for everything that pprof
 * has no field for. docs/internals/recording-format.md specifies it. The names in this file are part of the
 * format, and are frozen.
 */
#pragma once

#include "base/error.h"
#include "profile/snapshot.h"

/* A new scalar field needs no new version; see profile/schema.h. */
#define RECORDING_VERSION 5
#define RECORDING_EXTENSION ".pb.gz"
#define RECORDING_UNPACKED_BYTES_MAX (256U << 20)

/*
 * Reads a file into a new snapshot, which the caller frees. Its stacks are added to `stacks`. Returns NULL
 * and sets `error` on failure; the message says what is wrong but does not name the file. It blocks on the
 * file system. Any thread may call it while no other thread uses `stacks`.
 */
struct snapshot *recording_read(const char *path, struct stack_table *stacks, GError **error);

/* Like recording_read(), for the contents of a file. */
struct snapshot *recording_parse(GBytes *contents, struct stack_table *stacks, GError **error);

/* Describes one value of a sample. The three tables below are in the order of the values in the file. */
struct sample_type {
    const char *name, *unit;
    size_t offset; /* of a uint64_t in struct entry, or in struct reference_path for path_types */
};

/* The values for host memory, which every recording has. */
#define SAMPLE_TYPES 8
extern const struct sample_type sample_types[SAMPLE_TYPES];

/* These follow if the GPUs were profiled. They are separate so that no tool adds GPU bytes to host bytes. */
#define GPU_TYPES (SAMPLE_TYPES + 1)
extern const struct sample_type gpu_types[GPU_TYPES];

/*
 * These come last if there is a heap scan. Each reference path is a sample of the kind REFERENCE_PATH_KIND,
 * whose other values are 0.
 */
#define PATH_TYPES 3
extern const struct sample_type path_types[PATH_TYPES];
#define REFERENCE_PATH_KIND "held"

/* Returns how many values each sample has in a recording of this snapshot. */
static inline size_t recording_value_count(const struct snapshot *snapshot)
{
    return SAMPLE_TYPES + (snapshot->gpu ? GPU_TYPES : 0) + (snapshot->holders ? PATH_TYPES : 0);
}

/* The keys of the sample labels that are read back. */
#define KIND_LABEL "kind"
#define PROCESS_LABEL "process"
#define HOLDER_LABEL "holder_id"   /* only the reference paths of the listed holders have it */
#define ESTIMATE_LABEL "estimated" /* only a sample that is an estimate has it */
