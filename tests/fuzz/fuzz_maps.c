/* Fuzzes the parsers of /proc/PID. The input is used as the text of all the files in `entries` at once. */
#include <inttypes.h>
#include <sys/sysmacros.h>

#include "arch/machine.h"
#include "elf/data_segments.h"
#include "fake_process.h"
#include "fuzz.h"
#include "proc/identity.h"
#include "proc/limits.h"
#include "proc/pagemap.h"
#include "proc/target_fs.h"
#include "python/paths.h"
#include "python/process_name.h"

static const char *const entries[] = {"maps",    "status", "stat",      "cmdline",
                                      "environ", "cgroup", "mountinfo", "task/1/children"};

/* Prints the mapping in the kernel's format, and checks that it parses to the same values. */
static void check_mapping(const struct mapping *mapping)
{
    g_autofree char *text = g_strdup_printf(
        "%08" PRIx64 "-%08" PRIx64 " %c-%c%c %08" PRIx64 " %02x:%02x %" PRIu64 "    %s\n",
        mapping->range.start, mapping->range.end, mapping->is_accessible ? 'r' : '-',
        mapping->is_executable ? 'x' : '-', mapping->is_shared ? 's' : 'p', mapping->file_offset,
        major(mapping->device), minor(mapping->device), mapping->inode, mapping->path);
    char *rest = text;
    struct mapping again;
    require(mappings_next(&rest, &again) && !*rest && g_str_equal(again.path, mapping->path));
    require(again.range.start == mapping->range.start && again.range.end == mapping->range.end);
    require(again.file_offset == mapping->file_offset && again.device == mapping->device &&
            again.inode == mapping->inode);
    require(again.is_accessible == mapping->is_accessible && again.is_executable == mapping->is_executable &&
            again.is_shared == mapping->is_shared);
}

static void check_set(const GArray *ranges)
{
    for (guint i = 0; i < ranges->len; i++) {
        const struct range *range = &g_array_index(ranges, struct range, i);
        require(range->start < range->end && (!i || range[-1].end < range->start));
    }
}

static void read_mappings(const struct process *process)
{
    g_autoptr(GString) maps = process_entry(process, "maps");
    /* Parse an exact copy: a GString has spare capacity, in which ASan would miss a read past the end. */
    g_autofree char *text = g_strdup(maps->str);
    char *rest = text;
    for (struct mapping mapping; mappings_next(&rest, &mapping);)
        check_mapping(&mapping);
    scoped(page_set) pages = page_set_new();
    scoped(residency) found = pagemap_poll(process, (struct page_poll_request){4, 0, 0, pages, pages});
    if (found) {
        check_set(found->anonymous);
        check_set(found->heap);
    }
    pagemap_resident_size(process, 0);
}

static void read_through_reader(const struct process *process)
{
    scoped(mem_reader) reader = mem_reader_new(process, NULL);
    for (enum memory_kind kind = MEMORY_BRK_HEAP; kind <= MEMORY_SHARED_OR_DEVICE; kind++) {
        g_autoptr(GArray) ranges = mem_reader_ranges(reader, kind);
        check_set(ranges);
        for (guint i = 0; i < ranges->len; i++)
            require(mem_reader_is_mapped(reader, g_array_index(ranges, struct range, i)));
    }
    g_array_unref(data_segments_find(reader));
}

static void read_command(const struct process *process)
{
    g_auto(GStrv) arguments = process_arguments(process);
    g_free(program_name(arguments));
    multiprocessing_role(arguments);
    g_auto(GStrv) roots = source_roots("/srv", arguments);
    bool in_library;
    for (char **argument = arguments; *argument; argument++)
        g_free(shorten_path(roots, *argument, &in_library));
}

static void read_stats(const struct process *process)
{
    process_cpu_time(process);
    process_age_seconds(process);
    process_resident_bytes(process);
    g_array_unref(process_children(process));
    machine_has_shadow_stack(process);
    target_fs_free(target_fs_new(process));
    process_rank(process);
    g_autoptr(GString) cgroups = process_entry(process, "cgroup");
    g_free(container_id_of(cgroups->str));
    require(nearest_memory_limit(process->pid, cgroups->str).headroom_bytes >= 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    static struct process *process;
    static int text_fd;
    if (!process) {
        process = fake_process_new();
        /*
         * A fuzzed mapping can span the whole address space. An empty pagemap keeps its pages from being
         * looked up.
         */
        require(ftruncate(process->pagemap_fd, 0) == 0);
        text_fd = scratch_file_new();
        for (size_t i = 0; i < G_N_ELEMENTS(entries); i++)
            fake_process_link(process, entries[i], text_fd);
    }
    scratch_file_set(text_fd, data, bytes);
    read_mappings(process);
    read_command(process);
    read_stats(process);
    /* Setting up a reader's cache takes longer than all of the above, so only some inputs do it. */
    if (bytes % 8 == 0)
        read_through_reader(process);
    return 0;
}
