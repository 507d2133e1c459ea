#include "proc/pagemap.h"

#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/blocking.h"
#include "base/page_size.h"
#include "page_sampler.h"
#include "proc/page_walk.h"

/* Returns the frame of one of the profiler's own pages, numbered as by process_read_pagemap(). */
static uint64_t own_frame(int pagemap_fd, const char *page)
{
    uint64_t entry;
    ssize_t got = pread(pagemap_fd, &entry, sizeof(entry),
                        (off_t)((uintptr_t)page / kernel_page_bytes() * sizeof(entry)));
    return got == sizeof(entry) ? (entry & ENTRY_FRAME) * pages_per_kernel_page() : 0;
}

bool pagemap_is_in_memory(const struct process *process, uint64_t address)
{
    uint64_t entry;
    return process_read_pagemap(process, address / PAGE_BYTES, &entry, 1) && entry & ENTRY_PRESENT;
}

/*
 * Values that are the same for every process on the machine, so the profiler can find them by examining
 * itself.
 */
struct machine_info {
    uint64_t zero_frame, huge_zero_frame; /* the frame numbers of the zero pages, or 0 if they are hidden */
    uint64_t zero_pages, huge_zero_pages; /* their lengths */
    dev_t shared_memory_device;           /* the device of memfds and shared anonymous memory */
};

static gpointer read_machine_info(gpointer unused G_GNUC_UNUSED)
{
    static struct machine_info info;
    scoped_fd memory = memfd_create("probe", MFD_CLOEXEC);
    struct stat status = {0};
    fstat(memory, &status);
    info.shared_memory_device = status.st_dev;
    info.zero_pages = pages_per_kernel_page();
    info.huge_zero_pages = huge_page_bytes() / PAGE_BYTES;

    /* Reading untouched memory makes the kernel map a zero page there. */
    scoped_fd pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    char *zeros = mmap(NULL, 3 * huge_page_bytes(), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (zeros == MAP_FAILED)
        return &info;
    char *huge = zeros + 2 * huge_page_bytes() - (uintptr_t)zeros % huge_page_bytes();
    madvise(zeros, kernel_page_bytes(), MADV_NOHUGEPAGE);
    madvise(huge, huge_page_bytes(), MADV_HUGEPAGE);
    (void)*(volatile char *)zeros;
    (void)*(volatile char *)huge;
    info.zero_frame = own_frame(pagemap, zeros);
    info.huge_zero_frame = own_frame(pagemap, huge);
    munmap(zeros, 3 * huge_page_bytes());
    return &info;
}

static const struct machine_info *machine_info(void)
{
    static GOnce once = G_ONCE_INIT;
    return g_once(&once, read_machine_info, NULL);
}

bool pagemap_shows_frames(void)
{
    return machine_info()->zero_frame != 0;
}

struct page_poll_state {
    const struct process *process;
    const struct machine_info *machine;
    struct page_poll_request request;
    GArray *shared_memory_devices;
    struct residency *found;
    const uint64_t *entries; /* of the current batch */
    uint64_t file_numbers[BATCH_PAGES], other_numbers[BATCH_PAGES];
};

/*
 * Returns whether the entry is a page that uses memory or swap. Guard regions do not, and neither do the zero
 * pages that back memory which has been read but never written.
 */
static bool is_real_page(const struct machine_info *machine, uint64_t entry)
{
    uint64_t frame = entry & ENTRY_FRAME;
    if (!(entry & ENTRY_PRESENT))
        return (entry & (ENTRY_SWAPPED | ENTRY_GUARD)) == ENTRY_SWAPPED;
    return !frame || (frame - machine->zero_frame >= machine->zero_pages &&
                      (machine->huge_zero_frame == machine->zero_frame ||
                       frame - machine->huge_zero_frame >= machine->huge_zero_pages));
}

void pagemap_flags(const struct process *process, const struct process *parent, uint64_t address,
                   unsigned pages, uint8_t *flags)
{
    const struct machine_info *machine = machine_info();
    assert(pages <= SPAN_PAGES);
    uint64_t own[SPAN_PAGES], parents[SPAN_PAGES];
    size_t own_count = process_read_pagemap(process, address / PAGE_BYTES, own, pages);
    size_t parent_count = parent ? process_read_pagemap(parent, address / PAGE_BYTES, parents, pages) : 0;
    for (unsigned i = 0; i < pages; i++) {
        flags[i] = 0;
        if (i >= own_count || !is_real_page(machine, own[i]))
            continue;
        flags[i] = (own[i] & ENTRY_PRESENT ? PAGE_IS_RESIDENT : PAGE_IS_SWAPPED) |
                   (own[i] & ENTRY_FILE ? 0 : PAGE_IS_ANONYMOUS);
        /*
         * If the kernel hides frame numbers, a page counts as inherited when neither process maps it
         * exclusively.
         */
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

/*
 * Classifies the file pages of a mapping. A driver's pages (those of a device, a socket or an anonymous
 * inode) count as shared memory, because the kernel cannot reclaim them either.
 */
static enum page_backing backing_of_file(const struct page_poll_state *poll, const struct mapping *mapping)
{
    if (mapping->device && *mapping->path != '/')
        return PAGE_SHARED;
    for (guint i = 0; i < poll->shared_memory_devices->len; i++) {
        if (g_array_index(poll->shared_memory_devices, dev_t, i) == mapping->device)
            return PAGE_SHARED;
    }
    return PAGE_FILE;
}

static uint16_t pool_resident_pages(const struct page_poll_state *poll, uint64_t index)
{
    uint64_t pages = poll->found->pool_bytes / PAGE_BYTES;
    const uint64_t *pool = &poll->entries[index & -pages];
    uint16_t count = 0;
    for (unsigned i = 0; i < pages; i++)
        count += is_real_page(poll->machine, pool[i]);
    return (*pool & ENTRY_PRESENT) && is_real_page(poll->machine, *pool) ? count : 0;
}

/*
 * Returns the `frame` of a private page. If the kernel hides frame numbers, all processes that have a shared
 * page at this address are assumed to share the same page, and an exclusive page is identified by the PID.
 */
static uint64_t frame_of(const struct page_poll_state *poll, uint64_t entry)
{
    uint64_t frame = entry & (ENTRY_FRAME | ENTRY_SWAPPED);
    return !frame && (entry & ENTRY_EXCLUSIVE) ? (uint64_t)poll->process->pid : frame;
}

/*
 * Adds the sampled anonymous pages in `pages`, the part of the mapping that is in this batch. Private pages
 * in executable file mappings are left out: they are the copies in which the kernel has put uprobe
 * breakpoints.
 */
static void sample_private_pages(struct page_poll_state *poll, const struct mapping *mapping,
                                 struct range pages)
{
    for (uint64_t run = pages.start >> poll->request.level; run << poll->request.level < pages.end; run++) {
        uint64_t page = sampled_page_near(run << poll->request.level, poll->request.level);
        uint64_t entry = page >= pages.start && page < pages.end ? poll->entries[page % BATCH_PAGES] : 0;
        if (!is_real_page(poll->machine, entry) || (entry & ENTRY_FILE) ||
            (mapping->is_executable && mapping->device))
            continue;
        struct resident_page sample = {
            .address = page * PAGE_BYTES,
            .frame = frame_of(poll, entry),
            .mapping = mapping->range,
            .pool_resident_pages = mapping->device ? 0 : pool_resident_pages(poll, page % BATCH_PAGES),
        };
        g_array_append_val(poll->found->pages, sample);
    }
}

/*
 * Returns the offset that turns a virtual page number in this mapping into a number that depends only on the
 * file and the position in it, and so is the same in every process.
 */
static uint64_t file_shift(const struct mapping *mapping)
{
    uint64_t file_number = hash_mix(hash_mix(mapping->device, 0), mapping->inode) >> 2 | 1ULL << 62;
    return file_number + mapping->file_offset / PAGE_BYTES - mapping->range.start / PAGE_BYTES;
}

/*
 * Adds the sampled file pages in `pages`. They are chosen by their position in the file, so that processes
 * that map the file at different addresses sample the same pages.
 */
static void sample_file_pages(struct page_poll_state *poll, const struct mapping *mapping, struct range pages)
{
    uint64_t shift = file_shift(mapping);
    for (uint64_t run = (pages.start + shift) >> poll->request.level;
         run << poll->request.level < pages.end + shift; run++) {
        uint64_t number = sampled_page_near(run << poll->request.level, poll->request.level),
                 page = number - shift;
        uint64_t entry = page >= pages.start && page < pages.end ? poll->entries[page % BATCH_PAGES] : 0;
        if (!is_real_page(poll->machine, entry) || !(entry & ENTRY_FILE))
            continue;
        struct resident_page sample = {page * PAGE_BYTES, number, mapping->range,
                                       backing_of_file(poll, mapping), .is_heap = false};
        g_array_append_val(poll->found->pages, sample);
    }
}

/*
 * Returns a number for a page_set that is the same in all processes that share the page, and that tends to be
 * consecutive for neighbouring pages. It comes from the frame number or the swap entry, or from the address
 * if the kernel hides those. High bits keep the three cases apart.
 */
static uint64_t private_page_number(const struct page_poll_state *poll, uint64_t page, uint64_t entry)
{
    uint64_t frame = entry & ENTRY_FRAME;
    if (!frame)
        return 1ULL << 63 | (entry & ENTRY_EXCLUSIVE ? (uint64_t)poll->process->pid << 40 : 0) | page;
    if (entry & ENTRY_PRESENT)
        return frame;
    return 1ULL << 61 | frame % (1 << ENTRY_SWAP_TYPE_BITS) << 52 | frame >> ENTRY_SWAP_TYPE_BITS;
}

/*
 * Adds every page in `pages` that uses memory or swap to the request's page sets, and returns how many there
 * are.
 */
static uint64_t count_pages(struct page_poll_state *poll, const struct mapping *mapping, struct range pages)
{
    bool is_reclaimable = backing_of_file(poll, mapping) == PAGE_FILE;
    uint64_t shift = file_shift(mapping);
    size_t files = 0, others = 0;
    for (uint64_t page = pages.start; page < pages.end; page++) {
        uint64_t entry = poll->entries[page % BATCH_PAGES];
        if (!is_real_page(poll->machine, entry))
            continue;
        if (entry & ENTRY_FILE && is_reclaimable)
            poll->file_numbers[files++] = page + shift;
        else
            poll->other_numbers[others++] = entry & ENTRY_FILE && !(entry & ENTRY_FRAME)
                                                ? page + shift
                                                : private_page_number(poll, page, entry);
    }
    if (poll->request.file_pages) {
        page_set_add(poll->request.file_pages, poll->file_numbers, files);
        page_set_add(poll->request.other_pages, poll->other_numbers, others);
    }
    return files + others;
}

static uint64_t page_poll_batch(void *context, const struct page_batch *batch)
{
    struct page_poll_state *poll = context;
    const struct mapping *mapping = batch->mapping;
    poll->entries = batch->entries;
    sample_private_pages(poll, mapping, batch->pages);
    if (mapping->device && poll->request.file_pages)
        sample_file_pages(poll, mapping, batch->pages);
    else if (!mapping->device)
        ranges_add(g_str_equal(mapping->path, "[heap]") ? poll->found->heap : poll->found->anonymous,
                   mapping->range);
    return count_pages(poll, mapping, batch->pages);
}

static int compare_addresses(gconstpointer left, gconstpointer right)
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
    g_autofree struct page_poll_state *poll = g_new(struct page_poll_state, 1);
    poll->process = process;
    poll->machine = machine_info();
    poll->request = request;
    poll->found = found;
    g_autoptr(GArray) devices G_GNUC_UNUSED = poll->shared_memory_devices =
        shared_memory_devices(process, poll->machine);

    enum walk_end end = page_walk(process, request.timeout_us, page_poll_batch, poll);
    found->stopped_near_oom = end == WALK_NEAR_OOM;
    g_autoptr(GString) status = end == WALK_COMPLETE ? process_entry(process, "status") : NULL;
    found->has_swap = status && status_bytes(status, "VmSwap");
    g_array_sort(found->pages, compare_addresses);
    return end == WALK_PROCESS_GONE ? NULL : g_steal_pointer(&found);
}

bool page_poll_may_read(const struct process *process, struct residency *found)
{
    found->stopped_near_oom =
        found->stopped_near_oom || !process_await_safe_reading(process, found->timeout_us);
    return !found->stopped_near_oom;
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
