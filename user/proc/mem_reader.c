#include "proc/mem_reader.h"

#include <string.h>
#include <sys/stat.h>

#include "base/descriptor.h"
#include "base/duty_cycle.h"
#include "base/log.h"
#include "page_sampler.h"
#include "proc/bulk_copy.h"
#include "proc/pagemap.h"

/* Both caches are direct-mapped. Their sizes are prime, so that aligned addresses do not collide. */
#define PAGES_CACHED 4093
#define SPANS_CACHED 8191
#define SPAN_BYTES ((uint64_t)SPAN_PAGES * PAGE_BYTES)
/*
 * Reading /proc/PID/maps delays the process's own mmap() calls, so it may take only a small share of the
 * time.
 */
static const struct duty_limit listing_limit = {.idle_ratio = 10};

struct cached_page {
    uint64_t address;
    uint64_t epoch; /* the entry is valid while this equals the reader's */
    bool is_readable;
};

/* Pages that are read in order are fetched up to this many at a time. */
#define READ_AHEAD_PAGES_MAX 16

/* The page flags of an aligned run of SPAN_PAGES pages. */
struct span {
    uint64_t end; /* the address after the run, or 0 if the entry is unused */
    uint8_t flags[SPAN_PAGES];
};

struct mem_reader {
    struct recent_page recent[READER_RECENT_PAGES];
    const struct process *process, *parent;
    GString *maps;    /* the text of /proc/PID/maps, which the paths in `mappings` point into */
    GArray *mappings; /* of struct mapping */
    GArray *mapped;   /* the same addresses as a range set */
    struct duty_cycle listing;
    uint64_t epoch, swapped_reads;
    uint64_t open_mapping; /* the start of the mapping whose file `file_fd` is */
    uint64_t next_page;    /* the page after those of the last fetch */
    unsigned run_pages;    /* how many pages have been fetched in order up to there */
    uint64_t scattered_fetches;
    struct bulk_copy *bulk; /* or NULL */
    int file_fd;
    bool stopped_near_oom;
    struct cached_page pages[PAGES_CACHED];
    struct span spans[SPANS_CACHED];
    uint8_t contents[PAGES_CACHED][PAGE_BYTES];
};

static bool may_read(struct mem_reader *reader)
{
    if (reader->stopped_near_oom)
        return false;
    reader->stopped_near_oom =
        !process_await_safe_reading(reader->process, MEM_READER_TIMEOUT_US) ||
        (reader->parent && !process_await_safe_reading(reader->parent, MEM_READER_TIMEOUT_US));
    if (reader->stopped_near_oom)
        log_info("stopped reading the memory of process %d, because an OOM kill is near",
                 reader->process->pid);
    return !reader->stopped_near_oom;
}

bool mem_reader_stopped_near_oom(const struct mem_reader *reader)
{
    return reader->stopped_near_oom;
}

void mem_reader_list_mappings(struct mem_reader *reader)
{
    if (!may_read(reader))
        return;
    gint64 started_us = g_get_monotonic_time();
    g_string_free(reader->maps, TRUE);
    reader->maps = process_entry(reader->process, "maps");
    g_array_set_size(reader->mappings, 0);
    g_array_set_size(reader->mapped, 0);
    char *rest = reader->maps->str;
    for (struct mapping mapping; mappings_next(&rest, &mapping);) {
        if (!mapping.is_accessible || mapping.range.end > USER_ADDRESS_END)
            continue;
        g_array_append_val(reader->mappings, mapping);
        g_array_append_val(reader->mapped, mapping.range);
    }
    ranges_normalize(reader->mapped);
    reader->listing = duty_cycle_since(started_us);
}

struct mem_reader *mem_reader_new(const struct process *process, const struct process *parent)
{
    struct mem_reader *reader = g_new0(struct mem_reader, 1);
    reader->process = process;
    reader->parent = parent;
    reader->maps = g_string_new(NULL);
    reader->mappings = g_array_new(FALSE, FALSE, sizeof(struct mapping));
    reader->mapped = ranges_new();
    reader->epoch = 1;
    reader->file_fd = -1;
    mem_reader_list_mappings(reader);
    return reader;
}

void mem_reader_free(struct mem_reader *reader)
{
    if (!reader)
        return;
    close_fd(&reader->file_fd);
    bulk_copy_free(reader->bulk);
    g_array_unref(reader->mapped);
    g_array_unref(reader->mappings);
    g_string_free(reader->maps, TRUE);
    g_free(reader);
}

static enum memory_kind kind_of(const struct mapping *mapping)
{
    if (!mapping)
        return MEMORY_UNMAPPED;
    if (mapping->is_shared || g_str_has_prefix(mapping->path, "[v") ||
        (g_str_has_prefix(mapping->path, "/dev/") && !g_str_has_prefix(mapping->path, "/dev/shm/")))
        return MEMORY_SHARED_OR_DEVICE;
    if (mapping->inode)
        return MEMORY_FILE;
    return g_str_equal(mapping->path, "[heap]") ? MEMORY_BRK_HEAP : MEMORY_ANONYMOUS;
}

enum memory_kind mem_reader_kind_of(const struct mem_reader *reader, uint64_t address)
{
    return kind_of(ranges_find(reader->mappings, address));
}

bool mem_reader_is_shared_memory(const struct mem_reader *reader, uint64_t address)
{
    static const char *const prefixes[] = {"/dev/shm/", "/memfd:", "/SYSV", "/dev/zero"};
    const struct mapping *mapping = ranges_find(reader->mappings, address);
    for (size_t i = 0; mapping && i < G_N_ELEMENTS(prefixes); i++) {
        if (g_str_has_prefix(mapping->path, prefixes[i]))
            return true;
    }
    return false;
}

GArray *mem_reader_ranges(const struct mem_reader *reader, enum memory_kind kind)
{
    GArray *ranges = ranges_new();
    for (guint i = 0; i < reader->mappings->len; i++) {
        const struct mapping *mapping = &g_array_index(reader->mappings, struct mapping, i);
        if (kind_of(mapping) == kind)
            g_array_append_val(ranges, mapping->range);
    }
    ranges_normalize(ranges);
    return ranges;
}

const GArray *mem_reader_mappings(const struct mem_reader *reader)
{
    return reader->mappings;
}

bool mem_reader_is_mapped(struct mem_reader *reader, struct range range)
{
    if (range.end < range.start || range.end > USER_ADDRESS_END)
        return false;
    if (ranges_overlap(reader->mapped, range) < range.end - range.start &&
        duty_cycle_is_due(reader->listing, listing_limit))
        mem_reader_list_mappings(reader);
    return ranges_overlap(reader->mapped, range) == range.end - range.start;
}

static uint8_t *flags_of(struct mem_reader *reader, uint64_t address)
{
    uint64_t start = address & -SPAN_BYTES;
    struct span *span = &reader->spans[start / SPAN_BYTES % SPANS_CACHED];
    if (span->end != start + SPAN_BYTES) {
        span->end = start + SPAN_BYTES;
        memset(span->flags, 0, sizeof(span->flags));
        if (may_read(reader))
            pagemap_flags(reader->process, reader->parent, start, SPAN_PAGES, span->flags);
    }
    return &span->flags[address / PAGE_BYTES % SPAN_PAGES];
}

/*
 * Checks the page tables again if the cache says that the page is not resident: it may have been faulted in
 * since.
 */
static uint8_t fresh_flags_of(struct mem_reader *reader, uint64_t address)
{
    uint8_t *flags = flags_of(reader, address);
    if (!(*flags & PAGE_IS_RESIDENT))
        pagemap_flags(reader->process, reader->parent, address, 1, flags);
    return *flags;
}

/*
 * Reads a page from the file that is mapped there. fork() does not copy the page tables of unmodified file
 * mappings, so in a child even data that the parent uses, such as the names of types, is not resident.
 */
static bool read_from_file(struct mem_reader *reader, const struct mapping *mapping, uint64_t page,
                           uint8_t *out)
{
    if (reader->open_mapping != mapping->range.start) {
        scoped_fd handle = process_mapped_file(reader->process, mapping->range);
        struct stat status;
        close_fd(&reader->file_fd);
        reader->open_mapping = mapping->range.start;
        if (handle >= 0 && fstat(handle, &status) == 0 && S_ISREG(status.st_mode))
            reader->file_fd = descriptor_reopen(handle, O_RDONLY);
    }
    memset(out, 0, PAGE_BYTES);
    return pread(reader->file_fd, out, PAGE_BYTES,
                 (off_t)(mapping->file_offset + page - mapping->range.start)) > 0;
}

static bool fetch(struct mem_reader *reader, uint64_t page, uint8_t *out)
{
    const struct mapping *mapping = ranges_find(reader->mappings, page);
    enum memory_kind kind = kind_of(mapping);
    if (page >= USER_ADDRESS_END || !page || kind == MEMORY_SHARED_OR_DEVICE || !may_read(reader))
        return false;
    uint8_t flags = fresh_flags_of(reader, page);
    reader->swapped_reads += (flags & PAGE_IS_SWAPPED) != 0;
    if (flags & PAGE_IS_RESIDENT)
        return (kind == MEMORY_FILE || flags & PAGE_IS_ANONYMOUS) &&
               process_read(reader->process, page, out, PAGE_BYTES);
    return !flags && kind == MEMORY_FILE && read_from_file(reader, mapping, page, out);
}

static size_t slot_of(uint64_t page)
{
    return page / PAGE_BYTES % PAGES_CACHED;
}

static bool is_cached(const struct mem_reader *reader, uint64_t page)
{
    const struct cached_page *cached = &reader->pages[slot_of(page)];
    return cached->address == page && cached->epoch == reader->epoch;
}

static void forget_recent(struct mem_reader *reader, uint64_t page)
{
    reader->recent[page / PAGE_BYTES % READER_RECENT_PAGES].end = 0;
}

static void set_cached(struct mem_reader *reader, uint64_t page, bool is_readable)
{
    struct cached_page *cached = &reader->pages[slot_of(page)];
    forget_recent(reader, cached->address);
    *cached = (struct cached_page){page, reader->epoch, is_readable};
}

static bool is_plain_memory(struct mem_reader *reader, uint64_t page)
{
    uint8_t wanted = PAGE_IS_RESIDENT | PAGE_IS_ANONYMOUS;
    return page < USER_ADDRESS_END && (*flags_of(reader, page) & wanted) == wanted;
}

/* Fetches this page with some that follow it. Returns how many it has cached, which can be 0. */
static unsigned read_ahead(struct mem_reader *reader, uint64_t page)
{
    size_t slot = slot_of(page);
    unsigned count = 0, wanted = MIN(MIN(reader->run_pages, READ_AHEAD_PAGES_MAX), PAGES_CACHED - slot);
    while (count < wanted && !is_cached(reader, page + count * PAGE_BYTES) &&
           is_plain_memory(reader, page + count * PAGE_BYTES))
        count++;
    if (count < 2 || !may_read(reader))
        return 0;
    bool is_read = process_read(reader->process, page, reader->contents[slot], count * PAGE_BYTES);
    for (unsigned i = 0; i < count; i++) {
        set_cached(reader, page + i * PAGE_BYTES, true);
        reader->pages[slot + i].epoch = is_read ? reader->epoch : 0;
    }
    return is_read ? count : 0;
}

static void fetch_from(struct mem_reader *reader, uint64_t page)
{
    if (page != reader->next_page) {
        reader->run_pages = 0;
        reader->scattered_fetches++;
    }
    unsigned count = read_ahead(reader, page);
    reader->run_pages = MIN(reader->run_pages + MAX(count, 1), READ_AHEAD_PAGES_MAX);
    reader->next_page = page + MAX(count, 1) * PAGE_BYTES;
    if (!count)
        set_cached(reader, page, fetch(reader, page, reader->contents[slot_of(page)]));
}

/* Returns the cached bytes of a page, or NULL if it cannot be read. */
static const uint8_t *contents_of(struct mem_reader *reader, uint64_t page)
{
    const uint8_t *copied =
        reader->bulk && page < USER_ADDRESS_END ? bulk_copy_page(reader->bulk, page) : NULL;
    if (copied)
        return copied;
    if (!is_cached(reader, page))
        fetch_from(reader, page);
    return reader->pages[slot_of(page)].is_readable ? reader->contents[slot_of(page)] : NULL;
}

bool mem_reader_read_slowly(struct mem_reader *reader, uint64_t address, void *out, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        size_t offset = (address + done) % PAGE_BYTES, part = MIN(bytes - done, PAGE_BYTES - offset);
        const uint8_t *contents = contents_of(reader, address + done - offset);
        if (!contents)
            return false;
        reader->recent[(address + done) / PAGE_BYTES % READER_RECENT_PAGES] =
            (struct recent_page){address + done - offset + PAGE_BYTES, contents};
        memcpy((uint8_t *)out + done, contents + offset, part);
        done += part;
    }
    return true;
}

bool mem_reader_peek(struct mem_reader *reader, uint64_t address, void *out, size_t bytes)
{
    return is_plain_memory(reader, address) && may_read(reader) &&
           process_read(reader->process, address, out, bytes);
}

void mem_reader_refresh(struct mem_reader *reader)
{
    reader->epoch++;
    memset(reader->recent, 0, sizeof(reader->recent));
}

void mem_reader_forget(struct mem_reader *reader, uint64_t address)
{
    struct cached_page *cached = &reader->pages[slot_of(address)];
    cached->epoch = 0;
    forget_recent(reader, cached->address);
    forget_recent(reader, address & -PAGE_BYTES);
    if (reader->bulk)
        bulk_copy_forget(reader->bulk, address);
}

uint64_t mem_reader_scattered_fetches(const struct mem_reader *reader)
{
    return reader->scattered_fetches;
}

void mem_reader_copy_in_bulk(struct mem_reader *reader, uint64_t bytes_max)
{
    memset(reader->recent, 0, sizeof(reader->recent));
    bulk_copy_free(reader->bulk);
    reader->bulk = bytes_max ? bulk_copy_new(reader->process, bytes_max) : NULL;
}

uint64_t mem_reader_swapped_reads(const struct mem_reader *reader)
{
    return reader->swapped_reads;
}

/*
 * Returns the start of the range, or the start of the next mapping if the range is long and starts at an
 * unmapped address. A range that comes from the target's data can be vast, and reading the page tables of all
 * its gaps would take too long. A short range is not skipped, since it may have been mapped after the
 * listing.
 */
static uint64_t skip_unmapped(const struct mem_reader *reader, struct range range)
{
    if (range.end <= range.start + SPAN_BYTES || ranges_find(reader->mapped, range.start))
        return range.start;
    for (guint i = 0; i < reader->mapped->len; i++) {
        if (g_array_index(reader->mapped, struct range, i).start > range.start)
            return g_array_index(reader->mapped, struct range, i).start;
    }
    return range.end;
}

uint64_t mem_reader_next_resident(struct mem_reader *reader, struct range range)
{
    while ((range.start = skip_unmapped(reader, range)) < MIN(range.end, USER_ADDRESS_END)) {
        const uint8_t *flags = flags_of(reader, range.start);
        for (uint64_t end = MIN((range.start | (SPAN_BYTES - 1)) + 1, range.end); range.start < end;
             range.start += PAGE_BYTES) {
            if (*flags++ & PAGE_IS_RESIDENT)
                return range.start;
        }
    }
    return range.end;
}

struct footprint mem_reader_measure(struct mem_reader *reader, struct range range)
{
    struct footprint footprint = {0};
    for (uint64_t next; range.start < MIN(range.end, USER_ADDRESS_END); range.start = next) {
        uint8_t flags = *flags_of(reader, range.start);
        next = MIN((range.start | (PAGE_BYTES - 1)) + 1, range.end);
        if (flags & PAGE_IS_INHERITED)
            continue;
        footprint.own_bytes += next - range.start;
        uint64_t resident_bytes = flags & PAGE_IS_RESIDENT ? next - range.start : 0;
        footprint.resident_bytes += resident_bytes;
        footprint.mapped_bytes += flags & PAGE_IS_ANONYMOUS ? 0 : resident_bytes;
    }
    return footprint;
}
