#include "inject/linker.h"

#include <elf.h>
#include <string.h>

extern const uint8_t gate_elf[], gate_elf_end[];
__asm__(".pushsection .rodata\n.balign 8\ngate_elf: .incbin \"" GATE_FILE "\"\ngate_elf_end:\n.popsection");

#define ENTRY_NUMBER(name) ENTRY_##name,
enum entry {
    GATE_ENTRIES(ENTRY_NUMBER)
};

static const enum entry stand_ins[] = {
    [PROBE_MALLOC] = ENTRY_gate_malloc,
    [PROBE_CALLOC] = ENTRY_gate_calloc,
    [PROBE_REALLOC] = ENTRY_gate_realloc,
    [PROBE_MEMALIGN] = ENTRY_gate_memalign,
    [PROBE_POSIX_MEMALIGN] = ENTRY_gate_posix_memalign,
    [PROBE_VALLOC] = ENTRY_gate_malloc,
    [PROBE_NEW] = ENTRY_gate_new,
    [PROBE_FREE] = ENTRY_gate_free,
};

/* An island is a row of these. */
struct berth {
    uint8_t code[DETOUR_CODE_BYTES];
    struct gate_hook hook;
};

G_STATIC_ASSERT(sizeof(struct gate_links) <= GATE_STATE_OFFSET - GATE_LINKS_OFFSET);
G_STATIC_ASSERT(GATE_SITES == PROCESS_SLOTS);

static uint64_t entry_address(const struct placement *placement, enum entry entry)
{
    uint64_t table = ((const Elf64_Ehdr *)gate_elf)->e_entry;
    int32_t distance;
    memcpy(&distance, gate_elf + table + entry * sizeof(distance), sizeof(distance));
    return placement->base + table + distance;
}

uint64_t blueprint_site_offset(uint32_t site)
{
    return GATE_LINKS_OFFSET + offsetof(struct gate_links, sites[site % GATE_SITES]);
}

static void add_table(struct blueprint *blueprint, const struct gate_plan *plan, int table,
                      struct gate_hook *hooks)
{
    const struct placement *placement = &blueprint->placement;
    enum entry first = plan->is_free_threaded ? ENTRY_gate_first_table_malloc + table * OBJECT_FUNCTIONS
                                              : ENTRY_gate_object_malloc;
    for (enum object_function function = 0; function < OBJECT_FUNCTIONS; function++) {
        hooks[function] = (struct gate_hook){entry_address(placement, ENTRY_gate_with_context),
                                             plan->table_functions[table][function], FAMILY_OBJECTS};
        blueprint->table_functions[table][function] = entry_address(placement, first + function);
    }
}

static void add_code(struct blueprint *blueprint, const struct gate_plan *plan)
{
    size_t bytes = (uintptr_t)gate_elf_end - (uintptr_t)gate_elf;
    g_assert(bytes <= GATE_LINKS_OFFSET);
    memcpy(blueprint->file->data, gate_elf, bytes);
    struct gate_links *links = (struct gate_links *)(blueprint->file->data + GATE_LINKS_OFFSET);
    for (int table = 0; table < HOOKED_TABLES; table++)
        add_table(blueprint, plan, table, links->tables[table]);
    for (uint32_t site = 0; site < GATE_SITES; site++)
        memcpy(links->sites[site], (uint8_t[]){EMPTY_FUNCTION_START, EMPTY_FUNCTION_END},
               sizeof(links->sites[site]));
}

static bool add_berth(struct blueprint *blueprint, const struct hook *hook, unsigned number)
{
    const struct placement *placement = &blueprint->placement;
    uint64_t offset = number * sizeof(struct berth), address = placement->islands[hook->island] + offset;
    struct detour_code code;
    if (!placement->islands[hook->island] || offset + sizeof(struct berth) > ISLAND_BYTES ||
        !detour_assemble(&hook->detour, address, entry_address(placement, stand_ins[hook->role]),
                         address + offsetof(struct berth, hook), &code))
        return false;
    struct berth *berth = (struct berth *)(blueprint->file->data + island_offset(hook->island) + offset);
    memcpy(berth->code, code.bytes, sizeof(berth->code));
    berth->hook =
        (struct gate_hook){code.original, hook->attempt, hook->is_glibc ? FAMILY_GLIBC : FAMILY_OTHER};
    g_array_append_val(blueprint->detours, code);
    return true;
}

struct blueprint *blueprint_new(const struct gate_plan *plan, const struct placement *placement)
{
    if (!placement->base || plan->anchors->len > ISLANDS_MAX)
        return NULL;
    size_t bytes = island_offset(plan->anchors->len);
    scoped(blueprint) blueprint = g_new(struct blueprint, 1);
    *blueprint = (struct blueprint){*placement, g_byte_array_new_take(g_malloc0(bytes), bytes),
                                    .detours = g_array_new(FALSE, FALSE, sizeof(struct detour_code))};
    add_code(blueprint, plan);
    unsigned berths[ISLANDS_MAX] = {0};
    for (guint i = 0; i < plan->hooks->len; i++) {
        const struct hook *hook = &g_array_index(plan->hooks, struct hook, i);
        if (!add_berth(blueprint, hook, berths[hook->island]++))
            return NULL;
    }
    return g_steal_pointer(&blueprint);
}

void blueprint_free(struct blueprint *blueprint)
{
    if (!blueprint)
        return;
    g_byte_array_unref(blueprint->file);
    g_array_unref(blueprint->detours);
    g_free(blueprint);
}
