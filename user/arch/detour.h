/* A jump that leads a function's callers to other code, and the way by which that code reaches the function.
 */
#pragma once

#include "elf/binary.h"

#define DETOUR_JUMP_BYTES 5
/* All that a detour changes or moves lies within this many bytes of the function's start. */
#define DETOUR_SPAN_BYTES 40
#define DETOUR_CODE_BYTES 104
/* How far a detour's code may be from the function, and from what the function's first instructions use. */
#define DETOUR_REACH_BYTES (1ULL << 30)

struct detour {
    uint64_t function; /* in the process */
    uint8_t original[DETOUR_SPAN_BYTES];
    uint8_t jump_offset, moved_bytes;
};

/* False if no jump can be put there safely. `symbol` is the file's. */
bool detour_plan(struct detour *detour, const struct binary *binary, struct symbol symbol, uint64_t bias);

struct detour_code {
    uint8_t bytes[DETOUR_CODE_BYTES];
    uint64_t original;               /* does what the function did */
    uint8_t jump[DETOUR_JUMP_BYTES]; /* for `jump_offset` */
    /* By offset in the function: where a thread must go on that stands under the jump. Else 0. */
    uint64_t resume_at[DETOUR_SPAN_BYTES];
};

/*
 * The code, for `address`. It hands `stand_in` the function's first three arguments, and `fourth_argument`.
 * False if something is out of reach.
 */
bool detour_assemble(const struct detour *detour, uint64_t address, uint64_t stand_in,
                     uint64_t fourth_argument, struct detour_code *code);

/* Where the jump that these bytes, at `address`, begin with leads; 0 if they are none. */
uint64_t detour_jump_target(const uint8_t bytes[DETOUR_JUMP_BYTES], uint64_t address);
