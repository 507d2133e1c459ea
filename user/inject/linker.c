#include "inject/linker.h"

#include <assert.h>
#include <elf.h>
#include <string.h>

/* Without "hidden", arm64 code would reach these through a GOT entry, which is wrong for a local label. */
__attribute__((visibility("hidden"))) extern const uint8_t shim_elf[], shim_elf_end[];
__asm__(".pushsection .rodata\n.balign 8\nshim_elf: .incbin \"" SHIM_FILE "\"\nshim_elf_end:\n.popsection");

#define ENTRY_NUMBER(name) ENTRY_##name,
enum shim_entry {
    SHIM_ENTRIES(ENTRY_NUMBER)
};

/* The function of the shim that wraps each kind of allocator function. */
static const enum shim_entry wrappers[] = {
    [PROBE_MALLOC] = ENTRY_shim_malloc,
    [PROBE_CALLOC] = ENTRY_shim_calloc,
    [PROBE_REALLOC] = ENTRY_shim_realloc,
    [PROBE_MEMALIGN] = ENTRY_shim_memalign,
    [PROBE_POSIX_MEMALIGN] = ENTRY_shim_posix_memalign,
    [PROBE_VALLOC] = ENTRY_shim_malloc,
    [PROBE_NEW] = ENTRY_shim_new,
    [PROBE_FREE] = ENTRY_shim_free,
};

/*
 * A trampoline area is an array of these. A hooked function jumps to `code`, which passes the address of
 * `hook` to the shim's wrapper as a fourth argument.
 */
struct trampoline {
    uint8_t code[DETOUR_CODE_BYTES];
    struct shim_hook hook;
};

G_STATIC_ASSERT(SHIM_SITES == PROCESS_SLOTS);

/* The shim's ELF entry point is a table of 32-bit distances from that table to each of its functions. */
static uint64_t entry_address(const struct placement *placement, enum shim_entry entry)
{
    uint64_t table = ((const Elf64_Ehdr *)shim_elf)->e_entry;
    int32_t distance;
    memcpy(&distance, shim_elf + table + entry * sizeof(distance), sizeof(distance));
    return placement->base + table + distance;
}

uint64_t linked_shim_site_offset(uint32_t site)
{
    return SHIM_LINKS_OFFSET + offsetof(struct shim_links, sites[site % SHIM_SITES]);
}

/*
 * Links the wrappers for one of CPython's allocator tables. A free-threaded build has different functions in
 * each table, so each has its own wrappers. Other builds share the wrappers for pymalloc.
 */
static void add_table(struct linked_shim *linked, const struct shim_plan *plan, int table,
                      struct shim_hook *hooks)
{
    const struct placement *placement = &linked->placement;
    enum shim_entry first = plan->is_free_threaded ? ENTRY_shim_first_table_malloc + table * OBJECT_FUNCTIONS
                                                   : ENTRY_shim_object_malloc;
    for (enum object_function function = 0; function < OBJECT_FUNCTIONS; function++) {
        hooks[function] = (struct shim_hook){entry_address(placement, ENTRY_shim_with_context),
                                             plan->table_functions[table][function], FAMILY_OBJECTS};
        linked->table_functions[table][function] = entry_address(placement, first + function);
    }
}

static void add_code(struct linked_shim *linked, const struct shim_plan *plan)
{
    size_t bytes = (uintptr_t)shim_elf_end - (uintptr_t)shim_elf;
    g_assert(bytes <= SHIM_LINKS_OFFSET);
    memcpy(linked->file->data, shim_elf, bytes);
    struct shim_links *links = (struct shim_links *)(linked->file->data + SHIM_LINKS_OFFSET);
    for (int table = 0; table < HOOKED_TABLES; table++)
        add_table(linked, plan, table, links->tables[table]);
    for (uint32_t site = 0; site < SHIM_SITES; site++)
        memcpy(links->sites[site], (uint8_t[]){EMPTY_FUNCTION_CODE}, sizeof(links->sites[site]));
}

static bool add_trampoline(struct linked_shim *linked, const struct hook *hook, unsigned number)
{
    const struct placement *placement = &linked->placement;
    uint64_t offset = number * sizeof(struct trampoline),
             address = placement->trampoline_areas[hook->area] + offset;
    struct detour_code code;
    if (!placement->trampoline_areas[hook->area] ||
        offset + sizeof(struct trampoline) > TRAMPOLINE_AREA_BYTES ||
        !detour_assemble(&hook->detour, address, entry_address(placement, wrappers[hook->role]),
                         address + offsetof(struct trampoline, hook), &code))
        return false;
    struct trampoline *trampoline =
        (struct trampoline *)(linked->file->data + trampoline_area_offset(hook->area) + offset);
    memcpy(trampoline->code, code.bytes, sizeof(trampoline->code));
    trampoline->hook = (struct shim_hook){code.original, hook->nothrow_function,
                                          hook->is_glibc ? FAMILY_GLIBC : FAMILY_OTHER};
    g_array_append_val(linked->detours, code);
    return true;
}

struct linked_shim *linked_shim_new(const struct shim_plan *plan, const struct placement *placement)
{
    if (!placement->base || plan->anchors->len > TRAMPOLINE_AREAS_MAX)
        return NULL;
    size_t bytes = trampoline_area_offset(plan->anchors->len);
    scoped(linked_shim) linked = g_new(struct linked_shim, 1);
    *linked = (struct linked_shim){*placement, g_byte_array_new_take(g_malloc0(bytes), bytes),
                                   .detours = g_array_new(FALSE, FALSE, sizeof(struct detour_code))};
    add_code(linked, plan);
    unsigned trampolines_used[TRAMPOLINE_AREAS_MAX] = {0};
    for (guint i = 0; i < plan->hooks->len; i++) {
        const struct hook *hook = &g_array_index(plan->hooks, struct hook, i);
        assert(hook->area < plan->anchors->len);
        if (!add_trampoline(linked, hook, trampolines_used[hook->area]++))
            return NULL;
    }
    return g_steal_pointer(&linked);
}

void linked_shim_free(struct linked_shim *linked)
{
    if (!linked)
        return;
    g_byte_array_unref(linked->file);
    g_array_unref(linked->detours);
    g_free(linked);
}
