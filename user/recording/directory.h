/* The directory of a recording: what is in it, and keeping that under a size. It touches only files of its
 * own kind. */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/error.h"

#define DRAFT_PREFIX ".pyheapbpf-"
#define LATEST_NAME "latest"
#define MOMENT_PATTERN "%Y%m%dT%H%M%S"

/* Of a file that is named for its time, in ms since the epoch; else 0. */
int64_t moment_of_name(const char *name, const char *const *extensions);

/* In order. NULL if the directory cannot be read. */
GPtrArray *list_names(const char *directory, GError **error);

struct snapshot_directory;

/* Borrows the path. `keep_bytes` is 0 for no limit. It removes the drafts that a killed profiler has left. */
struct snapshot_directory *snapshot_directory_open(const char *directory, uint64_t keep_bytes,
                                                   const char *const *extensions);
void snapshot_directory_free(struct snapshot_directory *snapshots);

/* Of the snapshots that were there at the opening; 0 if there were none. */
int64_t snapshot_directory_newest_ms(const struct snapshot_directory *snapshots);

/* Before and after each snapshot is written. `bytes` is what its files take on the disk. */
void snapshot_directory_make_room(struct snapshot_directory *snapshots);
void snapshot_directory_add(struct snapshot_directory *snapshots, uint64_t bytes);

/* A file system that allocates late, or compresses, may report few blocks at first. */
static inline uint64_t disk_bytes(const struct stat *status)
{
    return MAX(MAX(status->st_blocks * S_BLKSIZE, status->st_size), 1);
}
