/* The gate, made out for one place in one program. */
#pragma once

#include "inject/placement.h"

struct blueprint {
    struct placement placement;
    GByteArray *file;
    GArray *detours; /* of struct detour_code, one for each of the plan's hooks */
    uint64_t table_functions[HOOKED_TABLES][OBJECT_FUNCTIONS];
};

/* NULL if a part is missing, or out of reach. */
struct blueprint *blueprint_new(const struct gate_plan *plan, const struct placement *placement);
void blueprint_free(struct blueprint *blueprint);
DEFINE_SCOPED(blueprint)

/* In the file, and from the gate's base. */
uint64_t blueprint_site_offset(uint32_t site);
