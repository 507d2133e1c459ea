/*
 * Reads the memory of a running process and caches its pages, for callers that make many small reads.
 *
 * The reader does not change the target's memory use: it checks the page tables first, and never reads a page
 * that is not resident. It also refuses shared mappings and device memory. The process keeps running, so two
 * reads may see different moments, and every value must be treated as untrusted.
 *
 * A reader is not thread-safe: one thread at a time may use each. Its functions can sleep (see
 * MEM_READER_TIMEOUT_US), so do not call them under the collect lock.
 */
#pragma once

#include <string.h>

#include "page_sampler.h"
#include "proc/mappings.h"
#include "proc/process.h"
#include "processor.h"

/* The end of user space. Loops over addresses stop here, since a step from near 2^64 would wrap around. */
#define USER_ADDRESS_END (1ULL << USER_ADDRESS_BITS)

struct mem_reader;

/*
 * Lists the mappings of `process`, and returns a reader that the caller owns; never NULL. `parent` is the
 * process that it was forked from, or NULL, and lets mem_reader_measure() leave out inherited pages. Both
 * processes must outlive the reader. mem_reader_free() accepts NULL.
 */
struct mem_reader *mem_reader_new(const struct process *process, const struct process *parent);
void mem_reader_free(struct mem_reader *reader);
DEFINE_SCOPED(mem_reader)

/*
 * While the process or its parent is close to an OOM kill, a read waits for up to this long (see oom_risk.h).
 * If the risk has not passed by then, the reader stops for good, and every later read that misses the cache
 * fails.
 */
#define MEM_READER_TIMEOUT_US (2LL * G_USEC_PER_SEC)

/*
 * Returns whether the reader has stopped for that reason. Results that were built from it are then
 * incomplete.
 */
bool mem_reader_stopped_near_oom(const struct mem_reader *reader);

/*
 * A scan makes dozens of reads for each object, so the reads of recently used pages are inlined. A reader
 * starts with a direct-mapped table of these. Only the functions here may use it.
 */
#define READER_RECENT_PAGES 128
struct recent_page {
    uint64_t end; /* the address after the page, or 0 */
    const uint8_t *contents;
};

/* The part of mem_reader_read() for bytes that are not within one recent page. */
bool mem_reader_read_slowly(struct mem_reader *reader, uint64_t address, void *out, size_t bytes);

/*
 * Copies `bytes` bytes at `address` to `out`. Returns false if any of them cannot be read, and `out` may then
 * be partly written. A page of a private file mapping that the process has not touched is read from the file.
 */
static inline bool mem_reader_read(struct mem_reader *reader, uint64_t address, void *out, size_t bytes)
{
    const struct recent_page *page =
        (struct recent_page *)reader + address / PAGE_BYTES % READER_RECENT_PAGES;
    uint64_t offset = address % PAGE_BYTES;
    if (G_UNLIKELY(!page->end || page->end != address - offset + PAGE_BYTES || bytes > PAGE_BYTES - offset))
        return mem_reader_read_slowly(reader, address, out, bytes);
    memcpy(out, page->contents + offset, bytes);
    return true;
}

/* Returns the 64-bit word at `address`, or 0 if it cannot be read. */
static inline uint64_t mem_reader_word(struct mem_reader *reader, uint64_t address)
{
    uint64_t word;
    return mem_reader_read(reader, address, &word, sizeof(word)) ? word : 0;
}

/*
 * Like mem_reader_read(), but bypasses the cache, which suits a caller that wants a few bytes from each
 * of many pages. The bytes must lie within one page. Returns false unless that page is resident and
 * anonymous.
 */
bool mem_reader_peek(struct mem_reader *reader, uint64_t address, void *out, size_t bytes);

/* Drops the contents of all pages from the cache, so that later reads see current memory. */
void mem_reader_refresh(struct mem_reader *reader);

/* Drops the page that contains `address` from the cache. */
void mem_reader_forget(struct mem_reader *reader, uint64_t address);

/* Returns how many times a page has been fetched that did not follow the one before. */
uint64_t mem_reader_scattered_fetches(const struct mem_reader *reader);

/*
 * Reads anonymous memory through a new bulk_copy of at most this size, or stops doing so for 0. That copy is
 * not dropped by mem_reader_refresh(), so the caller must replace it before it grows too stale.
 */
void mem_reader_copy_in_bulk(struct mem_reader *reader, uint64_t bytes_max);

/* Returns how many times a page could not be fetched because it was in swap. */
uint64_t mem_reader_swapped_reads(const struct mem_reader *reader);

enum memory_kind {
    MEMORY_UNMAPPED,         /* not mapped, or PROT_NONE, when the mappings were last listed */
    MEMORY_BRK_HEAP,         /* [heap], which brk() grows */
    MEMORY_ANONYMOUS,        /* any other private anonymous mapping */
    MEMORY_FILE,             /* a private mapping of a file */
    MEMORY_SHARED_OR_DEVICE, /* a shared mapping, a device, or a mapping of the kernel's such as [vdso] */
};

/* Returns the kind of the mapping that contains `address`. */
enum memory_kind mem_reader_kind_of(const struct mem_reader *reader, uint64_t address);

/* Returns whether the address is in the memory that allocators use: the heap, or other anonymous memory. */
static inline bool mem_reader_is_anonymous(const struct mem_reader *reader, uint64_t address)
{
    enum memory_kind kind = mem_reader_kind_of(reader, address);
    return kind == MEMORY_BRK_HEAP || kind == MEMORY_ANONYMOUS;
}

/* Returns whether the address is in a file of /dev/shm, a memfd, a System V segment or a shared mmap(-1). */
bool mem_reader_is_shared_memory(const struct mem_reader *reader, uint64_t address);

/* Lists the mappings again, which replaces the elements of mem_reader_mappings(). */
void mem_reader_list_mappings(struct mem_reader *reader);

/* Returns a new range set of all mappings of this kind, which the caller owns. */
GArray *mem_reader_ranges(const struct mem_reader *reader, enum memory_kind kind);

/*
 * Returns the accessible mappings, as an array of struct mapping in address order. The reader owns it, and
 * the next call of mem_reader_is_mapped() may replace its elements.
 */
const GArray *mem_reader_mappings(const struct mem_reader *reader);

/*
 * Returns whether all of `range` is in accessible mappings. If it seems not to be, the reader lists the
 * mappings again before it answers, unless it has done so very recently.
 */
bool mem_reader_is_mapped(struct mem_reader *reader, struct range range);

/*
 * Returns the address of the first resident page in `range`, or `range.end` if there is none. `range.start`
 * must be page-aligned.
 */
uint64_t mem_reader_next_resident(struct mem_reader *reader, struct range range);

struct footprint {
    uint64_t own_bytes;      /* the bytes that are not on pages shared with the parent */
    uint64_t resident_bytes; /* the part of own_bytes that is resident */
    uint64_t mapped_bytes;   /* the part of resident_bytes that is a file's pages or shared memory */
};

/*
 * Measures a range from the page tables, without reading its contents. The time taken grows with the length
 * of the range, so check a range from the target with mem_reader_is_mapped() first.
 */
struct footprint mem_reader_measure(struct mem_reader *reader, struct range range);
