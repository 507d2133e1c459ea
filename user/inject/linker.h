/* The gate, made out for one place in one program. */
#pragma once

#include "inject/placement.h"

struct linked_shim {
    struct placement placement;
    GByteArray *file;
    GArray *detours; /* of struct detour_code, one for each of the plan's hooks */
    uint64_t table_functions[HOOKED_TABLES][OBJECT_FUNCTIONS];
};

/* NULL if a part is missing, or out of reach. */
struct linked_shim *linked_shim_new(const struct shim_plan *plan, const struct placement *placement);
void linked_shim_free(struct linked_shim *linked);
DEFINE_SCOPED(linked_shim)

/* In the file, and from the gate's base. */
uint64_t linked_shim_site_offset(uint32_t site);
