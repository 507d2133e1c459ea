/*
 * Finds the shims that a process already maps, and chooses the addresses for a new one. The shim's file is
 * mapped in parts. The code comes first, and the state follows it. Each allocator library also gets a
 * trampoline area nearby, because the jumps that hook its functions have a limited reach.
 *
 * This module changes nothing in the process, and any thread may call it.
 */
#pragma once

#include "inject/plan.h"

/* The name of the shim's memfd. Shims are found by it, including those that other versions installed. */
#define SHIM_NAME "pyheapbpf-gate"
#define TRAMPOLINE_AREA_BYTES IN_WHOLE_PAGES(8U << 10)
#define TRAMPOLINE_AREAS_MAX 8
/* The size of the code and the state together, in whole pages. */
#define SHIM_BYTES (SHIM_STATE_OFFSET + IN_WHOLE_PAGES(sizeof(struct shim_state)))

/* The addresses of one shim's parts in a process. An address is 0 if that part is missing. */
struct placement {
    uint64_t inode; /* of the memfd; 0 unless the placement was read from the process's mappings */
    uint64_t base;  /* the start of the code */
    uint64_t trampoline_areas[TRAMPOLINE_AREAS_MAX];
};

/* Returns the offset of a trampoline area in the shim's file. */
static inline uint64_t trampoline_area_offset(unsigned area)
{
    return SHIM_STATE_OFFSET + (uint64_t)area * TRAMPOLINE_AREA_BYTES;
}

/* Returns the addresses of the shim's writable state in the process. */
static inline struct range placement_state(const struct placement *placement)
{
    return (struct range){placement->base + SHIM_STATE_OFFSET, placement->base + SHIM_BYTES};
}

/* The shims and the unmapped addresses that /proc/PID/maps showed at one moment. */
struct address_gaps {
    /*
     * An array of struct placement. A process has more than one shim if another build of pyheapbpf installed
     * one, or if a profiler was killed part of the way through an install.
     */
    GArray *shims;
    GArray *shim_code;       /* of struct range: the executable mappings of all those shims */
    GArray *free_areas;      /* of uint64_t: addresses at which a trampoline area could be mapped */
    struct range widest_gap; /* where the code and the state can go */
};

/* Reads the process's mappings. The caller owns the result, which is empty if the process has exited. */
struct address_gaps *address_gaps_read(const struct process *process);
void address_gaps_free(struct address_gaps *gaps);
DEFINE_SCOPED(address_gaps)

/* Chooses the addresses for a new shim. Returns false if there is no room for one of its parts. */
bool address_gaps_place_shim(const struct address_gaps *gaps, const struct shim_plan *plan,
                             struct placement *placement);

/*
 * Opens the file that is mapped as the shim's code. Returns a descriptor that the caller must close, or -1 if
 * the file cannot be opened or is not a regular file.
 */
int placement_open(const struct placement *placement, const struct process *process, int access_mode);
