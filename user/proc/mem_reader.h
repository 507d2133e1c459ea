/*
 * Many small reads of a running process, through a cache. It reads no page that is not resident, so it brings
 * none in, and none of a device or of a shared mapping. For one thread.
 */
#pragma once

#include "proc/mappings.h"
#include "proc/process.h"

/* Loops over addresses stop here, since a step from near the top would wrap. */
#define USER_ADDRESS_END (1ULL << 47)

struct reader;

/* Borrows both. `parent` is the process that this one was forked from, or NULL. */
struct reader *reader_new(const struct process *process, const struct process *parent);
void reader_free(struct reader *reader);
DEFINE_SCOPED(reader)

/* Near a limit on memory, a read waits for up to this long. If the process is still there, all reads fail
 * from then on. */
#define READER_TIMEOUT_US (2LL * G_USEC_PER_SEC)
bool reader_is_held_off(const struct reader *reader);

/* All of it or nothing. What the process has not touched of a file comes from the file. */
bool reader_read(struct reader *reader, uint64_t address, void *out, size_t bytes);

/* 0 if unreadable. */
uint64_t reader_word(struct reader *reader, uint64_t address);

/* Within one resident page, and past the cache. */
bool reader_peek(struct reader *reader, uint64_t address, void *out, size_t bytes);

/* These drop all pages from the cache, or one. */
void reader_refresh(struct reader *reader);
void reader_forget(struct reader *reader, uint64_t address);

/* How many reads have failed because the page was in swap. */
uint64_t reader_swapped_reads(const struct reader *reader);

enum memory_sort {
    MEMORY_UNMAPPED, /* as of the last listing */
    MEMORY_BREAK,    /* [heap] */
    MEMORY_ANONYMOUS,
    MEMORY_FILE,
    MEMORY_FOREIGN, /* shared, or a device's */
};

enum memory_sort reader_sort_of(const struct reader *reader, uint64_t address);

/* A set of ranges. */
GArray *reader_ranges(const struct reader *reader, enum memory_sort sort);

/* Of struct mapping. Valid until reader_is_mapped lists them again. */
const GArray *reader_mappings(const struct reader *reader);

bool reader_is_mapped(struct reader *reader, struct range range);

/* The first resident page of a range that starts at a page; its end if there is none. */
uint64_t reader_next_resident(struct reader *reader, struct range range);

struct footprint {
    uint64_t own_bytes;      /* all but those on pages that the parent has too */
    uint64_t resident_bytes; /* of those */
};

struct footprint reader_measure(struct reader *reader, struct range range);
