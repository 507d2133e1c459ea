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

static void note_gate(struct terrain *terrain, const struct mapping *mapping)
{
    ranges_add(terrain->gate_code, mapping->range);
    guint index = 0;
    while (index < terrain->gates->len &&
           g_array_index(terrain->gates, struct placement, index).inode != mapping->inode)
        index++;
    g_array_set_size(terrain->gates, MAX(terrain->gates->len, index + 1));
    struct placement *gate = &g_array_index(terrain->gates, struct placement, index);
    gate->inode = mapping->inode;
    if (mapping->file_offset == 0)
        gate->base = mapping->range.start;
    for (unsigned island = 0; island < ISLANDS_MAX; island++) {
        uint64_t distance = island_offset(island) - mapping->file_offset;
        if (distance < mapping->range.end - mapping->range.start)
            gate->islands[island] = mapping->range.start + distance;
    }
}

/* The heap grows up into a gap and the stack down, so an island keeps to the far side from those. */
static void note_gap(struct terrain *terrain, struct range gap, const char *name_above)
{
    bool is_under_stack = g_str_equal(name_above, "[stack]");
    if (g_str_equal(name_above, "[heap]") || gap.end < gap.start + (is_under_stack ? ROOMY_STACK_BYTES : 0))
        return;
    if (!is_under_stack && !g_str_equal(name_above, "[vsyscall]") &&
        gap.end - gap.start > terrain->widest_gap.end - terrain->widest_gap.start)
        terrain->widest_gap = gap;
    for (uint64_t taken = 0;
         taken < ISLANDS_MAX * ISLAND_BYTES && taken + ISLAND_BYTES <= gap.end - gap.start;
         taken += ISLAND_BYTES) {
        uint64_t address = is_under_stack ? gap.start + taken : gap.end - ISLAND_BYTES - taken;
        g_array_append_val(terrain->vacancies, address);
    }
}

struct terrain *terrain_survey(const struct process *process)
{
    struct terrain *terrain = g_new(struct terrain, 1);
    *terrain = (struct terrain){g_array_new(FALSE, TRUE, sizeof(struct placement)), ranges_new(),
                                .vacancies = g_array_new(FALSE, FALSE, sizeof(uint64_t))};
    g_autoptr(GString) maps = process_entry(process, "maps");
    char *rest = maps->str;
    uint64_t free_from = LOWEST_ADDRESS;
    for (struct mapping mapping; mappings_next(&rest, &mapping);) {
        if (mapping.is_executable && g_str_equal(mapping.path, "/memfd:" GATE_NAME " (deleted)"))
            note_gate(terrain, &mapping);
        note_gap(terrain, (struct range){free_from, mapping.range.start}, mapping.path);
        free_from = MAX(free_from, mapping.range.end);
    }
    return terrain;
}

void terrain_free(struct terrain *terrain)
{
    if (!terrain)
        return;
    g_array_unref(terrain->gates);
    g_array_unref(terrain->gate_code);
    g_array_unref(terrain->vacancies);
    g_free(terrain);
}

bool terrain_place(const struct terrain *terrain, const struct gate_plan *plan, struct placement *placement)
{
    g_autoptr(GArray) vacancies = g_array_copy(terrain->vacancies);
    for (guint island = 0; island < plan->anchors->len; island++) {
        uint64_t anchor = g_array_index(plan->anchors, uint64_t, island), least = DETOUR_REACH_BYTES;
        guint nearest = 0;
        for (guint i = 0; i < vacancies->len; i++) {
            uint64_t address = g_array_index(vacancies, uint64_t, i);
            if (MAX(address, anchor) - MIN(address, anchor) < least) {
                least = MAX(address, anchor) - MIN(address, anchor);
                nearest = i;
            }
        }
        if (least == DETOUR_REACH_BYTES || island == ISLANDS_MAX)
            return false;
        placement->islands[island] = g_array_index(vacancies, uint64_t, nearest);
        g_array_remove_index(vacancies, nearest);
    }
    placement->base = terrain->widest_gap.end - MARGIN_BYTES - GATE_BYTES;
    return terrain->widest_gap.end - terrain->widest_gap.start >= GATE_BYTES + 2 * MARGIN_BYTES;
}

int placement_open(const struct placement *placement, const struct process *process, int access_mode)
{
    scoped_fd handle =
        process_mapped_file(process, (struct range){placement->base, placement->base + GATE_STATE_OFFSET});
    struct stat status;
    if (handle < 0 || fstat(handle, &status) != 0 || !S_ISREG(status.st_mode))
        return -1;
    return descriptor_reopen(handle, access_mode);
}
