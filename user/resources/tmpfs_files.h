/*
 * The tmpfs files that the job has added pages to, for as long as they exist. Only what a file has gained
 * since then counts. The caller holds the collect lock.
 */
#pragma once

#include "events.h"
#include "resources/groups.h"

#define TMPFS_FILES_MAX (1 << 20)

struct tmpfs_files;

/* Never returns NULL. The groups must outlive the result. */
struct tmpfs_files *tmpfs_files_new(struct groups *groups);
void tmpfs_files_free(struct tmpfs_files *files);

/* Adds a file, or gives it a new line. Returns false if there is no room for it. */
bool tmpfs_files_note(struct tmpfs_files *files, const struct tmpfs_event *event, const struct frame *frame,
                      pid_t pid);

/* Returns a new array of struct tmpfs_record, with all the files. */
GArray *tmpfs_files_list(const struct tmpfs_files *files);

/* Takes such an array once it has been measured, forgets the files that have gone, and counts the others. */
void tmpfs_files_count(struct tmpfs_files *files, const GArray *measured);

/* Returns the group of the file whose inode has this address, or NULL. */
struct group *tmpfs_files_group_of(const struct tmpfs_files *files, uint64_t inode);
