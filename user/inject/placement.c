#include "inject/placement.h"

#include <sys/stat.h>

#include "base/descriptor.h"
#include "proc/mappings.h"

/* This is above any value of vm.mmap_min_addr that is used in practice. */
#define LOWEST_ADDRESS (1U << 20)
/*
 * A gap below the main stack is used only if it is this large. The kernel sets aside at least 128 MiB for the
 * stack, whatever its limit, and maps nothing else there.
 */
#define STACK_GAP_BYTES_MIN (64U << 20)
/*
 * The kernel places new mappings at the top of a gap. The shim goes this far below the top, so that its
 * addresses are still free when it is mapped a moment later.
 */
#define MARGIN_BYTES (256ULL << 20)

static void add_shim_mapping(struct address_gaps *gaps, const struct mapping *mapping)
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

/*
 * Records where trampoline areas could go in one gap. The heap grows up into a gap and the stack grows down
 * into one, so the areas go at the far end: the bottom of the gap below the stack, and the top of any other.
 */
static void add_gap(struct address_gaps *gaps, struct range gap, const char *name_above)
{
    bool is_under_stack = g_str_equal(name_above, "[stack]");
    if (g_str_equal(name_above, "[heap]") || gap.end < gap.start + (is_under_stack ? STACK_GAP_BYTES_MIN : 0))
        return;
    if (!is_under_stack && !g_str_equal(name_above, "[vsyscall]") &&
        gap.end - gap.start > gaps->widest_gap.end - gaps->widest_gap.start)
        gaps->widest_gap = gap;
    for (uint64_t taken = 0; taken < TRAMPOLINE_AREAS_MAX * TRAMPOLINE_AREA_BYTES &&
                             taken + TRAMPOLINE_AREA_BYTES <= gap.end - gap.start;
         taken += TRAMPOLINE_AREA_BYTES) {
        uint64_t address = is_under_stack ? gap.start + taken : gap.end - TRAMPOLINE_AREA_BYTES - taken;
        g_array_append_val(gaps->free_areas, address);
    }
}

struct address_gaps *address_gaps_read(const struct process *process)
{
    struct address_gaps *gaps = g_new(struct address_gaps, 1);
    *gaps = (struct address_gaps){g_array_new(FALSE, TRUE, sizeof(struct placement)), ranges_new(),
                                  .free_areas = g_array_new(FALSE, FALSE, sizeof(uint64_t))};
    g_autoptr(GString) maps = process_entry(process, "maps");
    char *unparsed = maps->str;
    uint64_t free_from = LOWEST_ADDRESS;
    for (struct mapping mapping; mappings_next(&unparsed, &mapping);) {
        if (mapping.is_executable && g_str_equal(mapping.path, "/memfd:" SHIM_NAME " (deleted)"))
            add_shim_mapping(gaps, &mapping);
        add_gap(gaps, (struct range){free_from, mapping.range.start}, mapping.path);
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
    g_array_unref(gaps->free_areas);
    g_free(gaps);
}

bool address_gaps_place_shim(const struct address_gaps *gaps, const struct shim_plan *plan,
                             struct placement *placement)
{
    g_autoptr(GArray) free_areas = g_array_copy(gaps->free_areas);
    for (guint area = 0; area < plan->anchors->len; area++) {
        uint64_t anchor = g_array_index(plan->anchors, uint64_t, area), least_distance = DETOUR_REACH_BYTES;
        guint nearest = 0;
        for (guint i = 0; i < free_areas->len; i++) {
            uint64_t address = g_array_index(free_areas, uint64_t, i);
            if (MAX(address, anchor) - MIN(address, anchor) < least_distance) {
                least_distance = MAX(address, anchor) - MIN(address, anchor);
                nearest = i;
            }
        }
        if (least_distance == DETOUR_REACH_BYTES || area == TRAMPOLINE_AREAS_MAX)
            return false;
        placement->trampoline_areas[area] = g_array_index(free_areas, uint64_t, nearest);
        g_array_remove_index(free_areas, nearest);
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
