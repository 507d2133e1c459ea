/*
 * Where a gate lies in a process. Its file is mapped in parts: the code, which the state follows, and an
 * island near each allocator, since the jumps that lead away from those are short.
 */
#pragma once

#include "inject/plan.h"
#include "page_sampler.h"

#define SHIM_NAME "pyheapbpf-gate"
#define TRAMPOLINE_AREA_BYTES (8U << 10)
#define TRAMPOLINE_AREAS_MAX 8
#define SHIM_BYTES (SHIM_STATE_OFFSET + ((sizeof(struct shim_state) + PAGE_BYTES - 1) & -PAGE_BYTES))

struct placement {
    uint64_t inode; /* once it is mapped */
    uint64_t base;  /* 0 for a part that is missing */
    uint64_t trampoline_areas[TRAMPOLINE_AREAS_MAX];
};

/* In the file. */
static inline uint64_t trampoline_area_offset(unsigned area)
{
    return SHIM_STATE_OFFSET + (uint64_t)area * TRAMPOLINE_AREA_BYTES;
}

static inline struct range placement_state(const struct placement *placement)
{
    return (struct range){placement->base + SHIM_STATE_OFFSET, placement->base + SHIM_BYTES};
}

/* What a process's list of mappings says. */
struct address_gaps {
    GArray *shims; /* of struct placement: a newer pyheapbpf, or one that was killed early, adds a second */
    GArray *shim_code; /* ranges */
    GArray *vacancies; /* of uint64_t: places for an island */
    struct range widest_gap;
};

struct address_gaps *address_gaps_read(const struct process *process);
void address_gaps_free(struct address_gaps *gaps);
DEFINE_SCOPED(address_gaps)

/* For a new gate. False if a part has no place. */
bool address_gaps_place_shim(const struct address_gaps *gaps, const struct shim_plan *plan,
                             struct placement *placement);

/* The file that is mapped as its code; -1 unless that is a regular one. */
int placement_open(const struct placement *placement, const struct process *process, int access_mode);
