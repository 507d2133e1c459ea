/*
 * Manages the directory that a run writes its snapshots to, and keeps it under the size given by --keep. It
 * counts and deletes only files with names that the profiler writes.
 *
 * The functions may block on the file system. Any thread may call them, one thread at a time for each struct
 * snapshot_directory.
 */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/error.h"

/* A file is written under this prefix and six random characters, and is renamed when it is complete. */
#define TEMPORARY_PREFIX ".pyheapbpf-"
/* The name, without its extension, under which the newest snapshot can always be found. */
#define LATEST_NAME "latest"
/* The format_utc_time() pattern that gives a snapshot its name, such as 20261225T194001.123Z. */
#define MOMENT_PATTERN "%Y%m%dT%H%M%S"

/*
 * Returns the time in a snapshot's file name, in milliseconds since the epoch. Returns 0 if the name is not a
 * time followed by one of `extensions`, a list that ends with NULL.
 */
int64_t time_of_file_name(const char *name, const char *const *extensions);

/*
 * Returns the sorted names in a directory, which the caller frees. Returns NULL and sets `error` on failure.
 */
GPtrArray *list_file_names(const char *directory, GError **error);

struct snapshot_directory;

/*
 * Reads the directory, and deletes the temporary files that a killed profiler left in it. `keep_bytes` is 0
 * for no limit. `directory` and `extensions` must outlive the result, which the caller frees. It cannot fail:
 * a directory that cannot be read counts as empty.
 */
struct snapshot_directory *snapshot_directory_open(const char *directory, uint64_t keep_bytes,
                                                   const char *const *extensions);
void snapshot_directory_free(struct snapshot_directory *snapshots);

/*
 * Returns the time of the newest snapshot that was found when the directory was last read, or 0 if none was.
 */
int64_t snapshot_directory_newest_ms(const struct snapshot_directory *snapshots);

/* Deletes old snapshots if the next one might not fit. Call it before a snapshot is written. */
void snapshot_directory_make_room(struct snapshot_directory *snapshots);

/*
 * Accounts for a snapshot that has been written, whose files take `bytes` on the disk. It deletes old
 * snapshots if the directory is over its limit, and warns once if that is not enough.
 */
void snapshot_directory_add(struct snapshot_directory *snapshots, uint64_t bytes);

/*
 * Returns the space that a file takes. It is never less than the file's size, because a file system that
 * delays allocation or compresses may report few blocks at first.
 */
static inline uint64_t disk_bytes(const struct stat *status)
{
    return MAX(MAX(status->st_blocks * S_BLKSIZE, status->st_size), 1);
}
