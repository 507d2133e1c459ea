/*
 * Links the shim for one set of addresses in one program. The shim's ELF file is embedded in the profiler.
 * Linking copies it, fills in the addresses of the target's allocator functions, and assembles a trampoline
 * for each function that is hooked. It does not touch the process, and any thread may call it.
 */
#pragma once

#include "inject/placement.h"

struct linked_shim {
    struct placement placement;
    GByteArray *file; /* the contents of the memfd that the target maps */
    GArray *detours;  /* of struct detour_code, one for each of the plan's hooks */
    /* The addresses of the wrappers that go into CPython's allocator tables. */
    uint64_t table_functions[HOOKED_TABLES][OBJECT_FUNCTIONS];
};

/*
 * Returns a linked shim that the caller owns. Returns NULL if the placement lacks a part that the plan needs,
 * if a trampoline area is full, or if a jump cannot reach its destination.
 */
struct linked_shim *linked_shim_new(const struct shim_plan *plan, const struct placement *placement);
void linked_shim_free(struct linked_shim *linked);
DEFINE_SCOPED(linked_shim)

/* Returns the offset of a probe site in the shim's file, which is also its distance from the shim's base. */
uint64_t linked_shim_site_offset(uint32_t site);
