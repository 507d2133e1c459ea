/*
 * Many small reads of a running process, through a cache. It reads no page that is not resident, so it brings
 * none in, and none of a device or of a shared mapping. For one thread.
 */
#pragma once

#include "proc/mappings.h"
#include "proc/process.h"

/* Loops over addresses stop here, since a step from near the top would wrap. */
#define USER_ADDRESS_END (1ULL << 47)

struct mem_reader;

/* Borrows both. `parent` is the process that this one was forked from, or NULL. */
struct mem_reader *mem_reader_new(const struct process *process, const struct process *parent);
void mem_reader_free(struct mem_reader *reader);
DEFINE_SCOPED(mem_reader)

/* Near a limit on memory, a read waits for up to this long. If the process is still there, all reads fail
 * from then on. */
#define MEM_READER_TIMEOUT_US (2LL * G_USEC_PER_SEC)
bool mem_reader_is_held_off(const struct mem_reader *reader);

/* All of it or nothing. What the process has not touched of a file comes from the file. */
bool mem_reader_read(struct mem_reader *reader, uint64_t address, void *out, size_t bytes);

/* 0 if unreadable. */
uint64_t mem_reader_word(struct mem_reader *reader, uint64_t address);

/* Within one resident page, and past the cache. */
bool mem_reader_peek(struct mem_reader *reader, uint64_t address, void *out, size_t bytes);

/* These drop all pages from the cache, or one. */
void mem_reader_refresh(struct mem_reader *reader);
void mem_reader_forget(struct mem_reader *reader, uint64_t address);

/* How many reads have failed because the page was in swap. */
uint64_t mem_reader_swapped_reads(const struct mem_reader *reader);

enum memory_kind {
    MEMORY_UNMAPPED, /* as of the last listing */
    MEMORY_BREAK,    /* [heap] */
    MEMORY_ANONYMOUS,
    MEMORY_FILE,
    MEMORY_FOREIGN, /* shared, or a device's */
};

enum memory_kind mem_reader_kind_of(const struct mem_reader *reader, uint64_t address);

/* A set of ranges. */
GArray *mem_reader_ranges(const struct mem_reader *reader, enum memory_kind kind);

/* Of struct mapping. Valid until mem_reader_is_mapped lists them again. */
const GArray *mem_reader_mappings(const struct mem_reader *reader);

bool mem_reader_is_mapped(struct mem_reader *reader, struct range range);

/* The first resident page of a range that starts at a page; its end if there is none. */
uint64_t mem_reader_next_resident(struct mem_reader *reader, struct range range);

struct footprint {
    uint64_t own_bytes;      /* all but those on pages that the parent has too */
    uint64_t resident_bytes; /* of those */
};

struct footprint mem_reader_measure(struct mem_reader *reader, struct range range);
