/*
 * Where a gate lies in a process. Its file is mapped in parts: the code, which the state follows, and an
 * island near each allocator, since the jumps that lead away from those are short.
 */
#pragma once

#include "inject/plan.h"
#include "page_sampler.h"

#define GATE_NAME "pyheapbpf-gate"
#define ISLAND_BYTES (8U << 10)
#define ISLANDS_MAX 8
#define GATE_BYTES (GATE_STATE_OFFSET + ((sizeof(struct gate_state) + PAGE_BYTES - 1) & -PAGE_BYTES))

struct placement {
    uint64_t inode; /* once it is mapped */
    uint64_t base;  /* 0 for a part that is missing */
    uint64_t islands[ISLANDS_MAX];
};

/* In the file. */
static inline uint64_t island_offset(unsigned island)
{
    return GATE_STATE_OFFSET + (uint64_t)island * ISLAND_BYTES;
}

static inline struct range placement_state(const struct placement *placement)
{
    return (struct range){placement->base + GATE_STATE_OFFSET, placement->base + GATE_BYTES};
}

/* What a process's list of mappings says. */
struct terrain {
    GArray *gates; /* of struct placement: a newer pyheapbpf, or one that was killed early, adds a second */
    GArray *gate_code; /* ranges */
    GArray *vacancies; /* of uint64_t: places for an island */
    struct range widest_gap;
};

struct terrain *terrain_survey(const struct process *process);
void terrain_free(struct terrain *terrain);
DEFINE_SCOPED(terrain)

/* For a new gate. False if a part has no place. */
bool terrain_place(const struct terrain *terrain, const struct gate_plan *plan, struct placement *placement);

/* The file that is mapped as its code; -1 unless that is a regular one. */
int placement_open(const struct placement *placement, const struct process *process, int access_mode);
