#include "inject/placement.h"

#include <sys/stat.h>

#include "base/descriptor.h"
#include "proc/mappings.h"

/* Above any vm.mmap_min_addr in use. */
#define LOWEST_ADDRESS (1U << 20)
/* A stack has at least 128 MiB to itself, whatever its limit, and the kernel maps nothing else there. */
#define ROOMY_STACK_BYTES (64U << 20)
/* The kernel fills a gap from its top, so this far down a place is still free a moment later. */
#define MARGIN_BYTES (256ULL << 20)

static void note_shim(struct address_gaps *gaps, const struct mapping *mapping)
{
    ranges_add(gaps->shim_code, mapping->range);
    guint index = 0;
    while (index < gaps->shims->len &&
           g_array_index(gaps->shims, struct placement, index).inode != mapping->inode)
        index++;
    g_array_set_size(gaps->shims, MAX(gaps->shims->len, index + 1));
    struct placement *shim = &g_array_index(gaps->shims, struct placement, index);
    shim->inode = mapping->inode;
    if (mapping->file_offset == 0)
        shim->base = mapping->range.start;
    for (unsigned area = 0; area < TRAMPOLINE_AREAS_MAX; area++) {
        uint64_t distance = trampoline_area_offset(area) - mapping->file_offset;
        if (distance < mapping->range.end - mapping->range.start)
            shim->trampoline_areas[area] = mapping->range.start + distance;
    }
}

/* The heap grows up into a gap and the stack down, so an island keeps to the far side from those. */
static void note_gap(struct address_gaps *gaps, struct range gap, const char *name_above)
{
    bool is_under_stack = g_str_equal(name_above, "[stack]");
    if (g_str_equal(name_above, "[heap]") || gap.end < gap.start + (is_under_stack ? ROOMY_STACK_BYTES : 0))
        return;
    if (!is_under_stack && !g_str_equal(name_above, "[vsyscall]") &&
        gap.end - gap.start > gaps->widest_gap.end - gaps->widest_gap.start)
        gaps->widest_gap = gap;
    for (uint64_t taken = 0; taken < TRAMPOLINE_AREAS_MAX * TRAMPOLINE_AREA_BYTES &&
                             taken + TRAMPOLINE_AREA_BYTES <= gap.end - gap.start;
         taken += TRAMPOLINE_AREA_BYTES) {
        uint64_t address = is_under_stack ? gap.start + taken : gap.end - TRAMPOLINE_AREA_BYTES - taken;
        g_array_append_val(gaps->vacancies, address);
    }
}

struct address_gaps *address_gaps_read(const struct process *process)
{
    struct address_gaps *gaps = g_new(struct address_gaps, 1);
    *gaps = (struct address_gaps){g_array_new(FALSE, TRUE, sizeof(struct placement)), ranges_new(),
                                  .vacancies = g_array_new(FALSE, FALSE, sizeof(uint64_t))};
    g_autoptr(GString) maps = process_entry(process, "maps");
    char *rest = maps->str;
    uint64_t free_from = LOWEST_ADDRESS;
    for (struct mapping mapping; mappings_next(&rest, &mapping);) {
        if (mapping.is_executable && g_str_equal(mapping.path, "/memfd:" SHIM_NAME " (deleted)"))
            note_shim(gaps, &mapping);
        note_gap(gaps, (struct range){free_from, mapping.range.start}, mapping.path);
        free_from = MAX(free_from, mapping.range.end);
    }
    return gaps;
}

void address_gaps_free(struct address_gaps *gaps)
{
    if (!gaps)
        return;
    g_array_unref(gaps->shims);
    g_array_unref(gaps->shim_code);
    g_array_unref(gaps->vacancies);
    g_free(gaps);
}

bool address_gaps_place_shim(const struct address_gaps *gaps, const struct shim_plan *plan,
                             struct placement *placement)
{
    g_autoptr(GArray) vacancies = g_array_copy(gaps->vacancies);
    for (guint area = 0; area < plan->anchors->len; area++) {
        uint64_t anchor = g_array_index(plan->anchors, uint64_t, area), least = DETOUR_REACH_BYTES;
        guint nearest = 0;
        for (guint i = 0; i < vacancies->len; i++) {
            uint64_t address = g_array_index(vacancies, uint64_t, i);
            if (MAX(address, anchor) - MIN(address, anchor) < least) {
                least = MAX(address, anchor) - MIN(address, anchor);
                nearest = i;
            }
        }
        if (least == DETOUR_REACH_BYTES || area == TRAMPOLINE_AREAS_MAX)
            return false;
        placement->trampoline_areas[area] = g_array_index(vacancies, uint64_t, nearest);
        g_array_remove_index(vacancies, nearest);
    }
    placement->base = gaps->widest_gap.end - MARGIN_BYTES - SHIM_BYTES;
    return gaps->widest_gap.end - gaps->widest_gap.start >= SHIM_BYTES + 2 * MARGIN_BYTES;
}

int placement_open(const struct placement *placement, const struct process *process, int access_mode)
{
    scoped_fd handle =
        process_mapped_file(process, (struct range){placement->base, placement->base + SHIM_STATE_OFFSET});
    struct stat status;
    if (handle < 0 || fstat(handle, &status) != 0 || !S_ISREG(status.st_mode))
        return -1;
    return descriptor_reopen(handle, access_mode);
}
