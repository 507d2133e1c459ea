#include "proc/pagemap.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/blocking.h"
#include "page_sampler.h"
#include "proc/page_walk.h"

static uint64_t read_entry(int pagemap_fd, uint64_t address)
{
    uint64_t entry;
    ssize_t got = pread(pagemap_fd, &entry, sizeof(entry), (off_t)(address / PAGE_BYTES * sizeof(entry)));
    return got == sizeof(entry) ? entry : 0;
}

bool pagemap_is_in_memory(const struct process *process, uint64_t address)
{
    uint64_t entry;
    return process_read_pagemap(process, address / PAGE_BYTES, &entry, 1) && entry & ENTRY_PRESENT;
}

/* What is the same in every process, and so is learned from this one. */
struct machine_info {
    uint64_t zero_frame, huge_zero_frame;
    dev_t shared_memory_device;
};

static gpointer learn_machine(gpointer unused G_GNUC_UNUSED)
{
    static struct machine_info stats;
    scoped_fd memory = memfd_create("probe", MFD_CLOEXEC);
    struct stat status = {0};
    fstat(memory, &status);
    stats.shared_memory_device = status.st_dev;

    scoped_fd pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    char *zeros = mmap(NULL, 3 * HUGE_PAGE_BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (zeros == MAP_FAILED)
        return &stats;
    char *huge = zeros + 2 * HUGE_PAGE_BYTES - (uintptr_t)zeros % HUGE_PAGE_BYTES;
    madvise(zeros, PAGE_BYTES, MADV_NOHUGEPAGE);
    madvise(huge, HUGE_PAGE_BYTES, MADV_HUGEPAGE);
    (void)*(volatile char *)zeros;
    (void)*(volatile char *)huge;
    stats.zero_frame = read_entry(pagemap, (uintptr_t)zeros) & ENTRY_FRAME;
    stats.huge_zero_frame = read_entry(pagemap, (uintptr_t)huge) & ENTRY_FRAME;
    munmap(zeros, 3 * HUGE_PAGE_BYTES);
    return &stats;
}

static const struct machine_info *machine_info(void)
{
    static GOnce once = G_ONCE_INIT;
    return g_once(&once, learn_machine, NULL);
}

bool pagemap_shows_frames(void)
{
    return machine_info()->zero_frame != 0;
}

struct scan {
    const struct process *process;
    const struct machine_info *machine;
    struct page_poll_request request;
    GArray *shared_memory_devices;
    struct residency *found;
    const uint64_t *entries; /* of the batch in hand */
    uint64_t file_numbers[BATCH_PAGES], other_numbers[BATCH_PAGES];
};

/* The pages of zeros that back untouched memory cost nothing. */
static bool is_real_page(const struct machine_info *machine, uint64_t entry)
{
    uint64_t frame = entry & ENTRY_FRAME;
    if (!(entry & ENTRY_PRESENT))
        return (entry & (ENTRY_SWAPPED | ENTRY_GUARD)) == ENTRY_SWAPPED;
    return !frame || (frame != machine->zero_frame &&
                      (machine->huge_zero_frame == machine->zero_frame ||
                       frame - machine->huge_zero_frame >= HUGE_PAGE_BYTES / PAGE_BYTES));
}

void pagemap_flags(const struct process *process, const struct process *parent, uint64_t address,
                   unsigned pages, uint8_t *flags)
{
    const struct machine_info *machine = machine_info();
    uint64_t own[SPAN_PAGES], parents[SPAN_PAGES];
    size_t own_count = process_read_pagemap(process, address / PAGE_BYTES, own, pages);
    size_t parent_count = parent ? process_read_pagemap(parent, address / PAGE_BYTES, parents, pages) : 0;
    for (unsigned i = 0; i < pages; i++) {
        flags[i] = 0;
        if (i >= own_count || !is_real_page(machine, own[i]))
            continue;
        flags[i] = (own[i] & ENTRY_PRESENT ? PAGE_IS_RESIDENT : PAGE_IS_SWAPPED) |
                   (own[i] & ENTRY_FILE ? 0 : PAGE_IS_ANONYMOUS);
        /* Where the kernel hides the frames, it is enough that neither has the page to itself. */
        if (i < parent_count && !((own[i] | parents[i]) & ENTRY_EXCLUSIVE) &&
            !((own[i] ^ parents[i]) & (ENTRY_PRESENT | ENTRY_SWAPPED | ENTRY_FRAME)))
            flags[i] |= PAGE_IS_INHERITED;
    }
}

static GArray *shared_memory_devices(const struct process *process, const struct machine_info *machine)
{
    GArray *devices = g_array_new(FALSE, FALSE, sizeof(dev_t));
    g_array_append_vals(devices, &machine->shared_memory_device, 1);
    g_autoptr(GString) mounts = process_entry(process, "mountinfo");
    g_auto(GStrv) lines = g_strsplit(mounts->str, "\n", 0);
    for (char **line = lines; *line; line++) {
        unsigned major, minor;
        bool is_in_memory = strstr(*line, " - tmpfs ") || strstr(*line, " - devtmpfs ");
        /* NOLINTNEXTLINE(cert-err34-c): the kernel wrote these numbers. */
        if (is_in_memory && sscanf(*line, "%*u %*u %u:%u", &major, &minor) == 2)
            g_array_append_vals(devices, &(dev_t){makedev(major, minor)}, 1);
    }
    return devices;
}

/* The kernel cannot reclaim a driver's pages either: those of a device, a socket or an anonymous inode. */
static enum page_backing backing_of_file(const struct scan *scan, const struct mapping *mapping)
{
    if (mapping->device && *mapping->path != '/')
        return PAGE_SHARED;
    for (guint i = 0; i < scan->shared_memory_devices->len; i++) {
        if (g_array_index(scan->shared_memory_devices, dev_t, i) == mapping->device)
            return PAGE_SHARED;
    }
    return PAGE_FILE;
}

static uint16_t pool_resident_pages(const struct scan *scan, uint64_t index)
{
    uint64_t pages = scan->found->pool_bytes / PAGE_BYTES;
    const uint64_t *pool = &scan->entries[index & -pages];
    uint16_t count = 0;
    for (unsigned i = 0; i < pages; i++)
        count += is_real_page(scan->machine, pool[i]);
    return (*pool & ENTRY_PRESENT) && is_real_page(scan->machine, *pool) ? count : 0;
}

/* Where the kernel hides the frames, all that share a page at this address are taken to share the same. */
static uint64_t frame_of(const struct scan *scan, uint64_t entry)
{
    uint64_t frame = entry & (ENTRY_FRAME | ENTRY_SWAPPED);
    return !frame && (entry & ENTRY_EXCLUSIVE) ? (uint64_t)scan->process->pid : frame;
}

/* `pages` is the part of the mapping in this batch. The private pages in code are those that hold probes. */
static void sample_private_pages(struct scan *scan, const struct mapping *mapping, struct range pages)
{
    for (uint64_t run = pages.start >> scan->request.level; run << scan->request.level < pages.end; run++) {
        uint64_t page = sampled_page_near(run << scan->request.level, scan->request.level);
        uint64_t entry = page >= pages.start && page < pages.end ? scan->entries[page % BATCH_PAGES] : 0;
        if (!is_real_page(scan->machine, entry) || (entry & ENTRY_FILE) ||
            (mapping->is_executable && mapping->device))
            continue;
        struct resident_page sample = {
            .address = page * PAGE_BYTES,
            .frame = frame_of(scan, entry),
            .mapping = mapping->range,
            .pool_resident_pages = mapping->device ? 0 : pool_resident_pages(scan, page % BATCH_PAGES),
        };
        g_array_append_val(scan->found->pages, sample);
    }
}

/* Added to the number of a page of the mapping, it gives one that is the same in every process. */
static uint64_t file_shift(const struct mapping *mapping)
{
    uint64_t file_number = hash_mix(hash_mix(mapping->device, 0), mapping->inode) >> 2 | 1ULL << 62;
    return file_number + mapping->file_offset / PAGE_BYTES - mapping->range.start / PAGE_BYTES;
}

/* By their place in the file, so that processes which map it at different addresses take the same ones. */
static void sample_file_pages(struct scan *scan, const struct mapping *mapping, struct range pages)
{
    uint64_t shift = file_shift(mapping);
    for (uint64_t run = (pages.start + shift) >> scan->request.level;
         run << scan->request.level < pages.end + shift; run++) {
        uint64_t number = sampled_page_near(run << scan->request.level, scan->request.level),
                 page = number - shift;
        uint64_t entry = page >= pages.start && page < pages.end ? scan->entries[page % BATCH_PAGES] : 0;
        if (!is_real_page(scan->machine, entry) || !(entry & ENTRY_FILE))
            continue;
        struct resident_page sample = {page * PAGE_BYTES, number, mapping->range,
                                       backing_of_file(scan, mapping), .is_heap = false};
        g_array_append_val(scan->found->pages, sample);
    }
}

/* The same in all processes that share the page, and in runs. Where frames are hidden, it goes by the
 * address. */
static uint64_t private_page_number(const struct scan *scan, uint64_t page, uint64_t entry)
{
    uint64_t frame = entry & ENTRY_FRAME;
    if (!frame)
        return 1ULL << 63 | (entry & ENTRY_EXCLUSIVE ? (uint64_t)scan->process->pid << 40 : 0) | page;
    if (entry & ENTRY_PRESENT)
        return frame;
    return 1ULL << 61 | frame % (1 << ENTRY_SWAP_TYPE_BITS) << 52 | frame >> ENTRY_SWAP_TYPE_BITS;
}

static uint64_t count_pages(struct scan *scan, const struct mapping *mapping, struct range pages)
{
    bool is_reclaimable = backing_of_file(scan, mapping) == PAGE_FILE;
    uint64_t shift = file_shift(mapping);
    size_t files = 0, others = 0;
    for (uint64_t page = pages.start; page < pages.end; page++) {
        uint64_t entry = scan->entries[page % BATCH_PAGES];
        if (!is_real_page(scan->machine, entry))
            continue;
        if (entry & ENTRY_FILE && is_reclaimable)
            scan->file_numbers[files++] = page + shift;
        else
            scan->other_numbers[others++] = entry & ENTRY_FILE && !(entry & ENTRY_FRAME)
                                                ? page + shift
                                                : private_page_number(scan, page, entry);
    }
    page_set_add(scan->request.file_pages, scan->file_numbers, files);
    page_set_add(scan->request.other_pages, scan->other_numbers, others);
    return files + others;
}

static uint64_t page_poll_batch(void *context, const struct page_batch *batch)
{
    struct scan *scan = context;
    const struct mapping *mapping = batch->mapping;
    scan->entries = batch->entries;
    sample_private_pages(scan, mapping, batch->pages);
    if (mapping->device)
        sample_file_pages(scan, mapping, batch->pages);
    else
        ranges_add(g_str_equal(mapping->path, "[heap]") ? scan->found->heap : scan->found->anonymous,
                   mapping->range);
    return count_pages(scan, mapping, batch->pages);
}

static int lower_first(gconstpointer left, gconstpointer right)
{
    const struct resident_page *a = left, *b = right;
    return (a->address > b->address) - (a->address < b->address);
}

struct residency *pagemap_poll(const struct process *process, struct page_poll_request request)
{
    assert_may_block();
    scoped(residency) found = residency_new();
    found->pool_bytes = request.pool_bytes;
    found->timeout_us = request.timeout_us;
    g_autofree struct scan *scan = g_new(struct scan, 1);
    scan->process = process;
    scan->machine = machine_info();
    scan->request = request;
    scan->found = found;
    g_autoptr(GArray) devices G_GNUC_UNUSED = scan->shared_memory_devices =
        shared_memory_devices(process, scan->machine);

    enum walk_end end = page_walk(process, request.timeout_us, page_poll_batch, scan);
    found->is_held_off = end == WALK_HELD_OFF;
    g_autoptr(GString) status = end == WALK_COMPLETE ? process_entry(process, "status") : NULL;
    found->has_swap = status && status_bytes(status, "VmSwap");
    g_array_sort(found->pages, lower_first);
    return end == WALK_PROCESS_GONE ? NULL : g_steal_pointer(&found);
}

bool page_poll_may_read(const struct process *process, struct residency *found)
{
    found->is_held_off = found->is_held_off || !process_await_safe_reading(process, found->timeout_us);
    return !found->is_held_off;
}

static uint64_t measure_batch(void *context, const struct page_batch *batch)
{
    struct resident_size *size = context;
    const struct machine_info *machine = machine_info();
    uint64_t count = 0;
    for (uint64_t page = batch->pages.start; page < batch->pages.end; page++) {
        uint64_t entry = batch->entries[page % BATCH_PAGES];
        if (!is_real_page(machine, entry))
            continue;
        count++;
        size->bytes += entry & ENTRY_PRESENT ? PAGE_BYTES : 0;
        size->private_bytes += entry & ENTRY_PRESENT && entry & ENTRY_EXCLUSIVE ? PAGE_BYTES : 0;
    }
    return count;
}

struct resident_size pagemap_resident_size(const struct process *process, gint64 timeout_us)
{
    struct resident_size size = {0};
    if (page_walk(process, timeout_us, measure_batch, &size) != WALK_COMPLETE)
        return (struct resident_size){0};
    g_autoptr(GString) status = process_entry(process, "status");
    size.file_bytes = status_bytes(status, "RssFile");
    return size;
}
