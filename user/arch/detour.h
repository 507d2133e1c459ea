/*
 * Builds detours (inline hooks). A detour overwrites a few bytes near the start of a function with a jump to
 * a trampoline. The trampoline calls a replacement function, and also holds a relocated copy of the
 * overwritten instructions, through which the replacement can call the original.
 *
 * This module only computes bytes; inject/patches writes them into a process. Any thread may call it.
 */
#pragma once

#include "elf/binary.h"
#include "processor.h"

/* processor.h has the length of the jump, and how far a trampoline may be from the function. */
/* Everything that a detour overwrites or relocates lies within this many bytes of the function's start. */
#define DETOUR_SPAN_BYTES 40
/* The size of one trampoline. */
#define DETOUR_CODE_BYTES 104

/* The plan for one function, which does not depend on where its trampoline goes. */
struct detour {
    uint64_t function;                   /* its address in the process */
    uint8_t original[DETOUR_SPAN_BYTES]; /* its first `moved_bytes` bytes, as the file has them */
    uint8_t jump_offset;                 /* where the jump goes, from the function's start */
    uint8_t moved_bytes; /* the length of the instructions to relocate, from the function's start */
};

/*
 * Plans a detour for a function of `binary`, which is loaded with this bias. Returns false if no jump can be
 * placed safely: the function is too short, starts with an instruction that cannot be relocated, or branches
 * into the bytes that the jump would overwrite.
 */
bool detour_plan(struct detour *detour, const struct binary *binary, struct symbol symbol, uint64_t bias);

struct detour_code {
    uint8_t bytes[DETOUR_CODE_BYTES]; /* the trampoline */
    uint64_t original;               /* the address in the trampoline that behaves as the original function */
    uint8_t jump[DETOUR_JUMP_BYTES]; /* the bytes to write at the function's `jump_offset` */
    /*
     * For a thread that is stopped at an instruction that starts in the middle of the jump: the address of
     * that instruction's copy, where the thread must resume. It is indexed by offset in the function, and is
     * 0 elsewhere.
     */
    uint64_t resume_at[DETOUR_SPAN_BYTES];
};

/*
 * Assembles the trampoline that will be placed at `address`, and the jump to it. `replacement` will be called
 * with the function's first three arguments, and then the address `fourth_argument`. Returns false if the
 * code does not fit, or if an address is out of reach.
 */
bool detour_assemble(const struct detour *detour, uint64_t address, uint64_t replacement,
                     uint64_t fourth_argument, struct detour_code *code);

/*
 * If `bytes`, which were read at `address`, are a jump of the kind that a detour writes, returns its target.
 * Otherwise returns 0.
 */
uint64_t detour_jump_target(const uint8_t bytes[DETOUR_JUMP_BYTES], uint64_t address);
