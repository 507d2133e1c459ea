/*
 * Unwinds a native stack one frame at a time, by the call frame information (CFI) in a file's .eh_frame
 * section. Each step turns the registers of a frame into those of its caller, and reads only a copy of the
 * stack.
 *
 * A struct cfi is not thread-safe, and uses binary_elf(): one thread at a time may use it and its binary. A
 * rule never changes, so any thread may step with one.
 */
#pragma once

#include "dwarf_registers.h"
#include "elf/binary.h"

struct frame_registers {
    uint64_t values[DWARF_REGISTERS]; /* indexed by DWARF register number */
    uint64_t known;                   /* bit N is set if values[N] is valid */
};

/* A copy of part of a thread's stack. */
struct stack_copy {
    struct range range; /* the addresses that it was copied from */
    const uint8_t *bytes;
};

struct cfi;

/*
 * Returns the unwind table of a binary, which the caller owns. The binary must outlive it. Returns NULL if
 * the binary has no usable .eh_frame, or one larger than 128 MiB. Do not call it under the collect lock.
 * cfi_free() accepts NULL.
 */
struct cfi *cfi_open(const struct binary *binary);
void cfi_free(struct cfi *rules);

/*
 * How to unwind from one instruction. A rule is self-contained, so it may outlive its table and its binary.
 */
struct cfi_rule;

/*
 * Returns the rule for the instruction at `address` in the file, which the caller frees with g_free().
 * Returns NULL if the table does not cover the address, or if `rules` is NULL.
 */
struct cfi_rule *cfi_rule_at(struct cfi *rules, uint64_t address);

enum cfi_step {
    STEP_TO_CALLER,      /* the program counter is a return address in the caller */
    STEP_TO_INTERRUPTED, /* the frame was a signal frame, so the program counter is the interrupted
                            instruction */
    STEP_AT_ROOT,        /* the frame is the thread's outermost, and has no caller */
    STEP_FAILED,         /* there is no rule, or the rule needs something that is not known */
};

/*
 * Replaces `registers` with those of the caller's frame. It fails if `rule` is NULL. Even a step that fails
 * sets the stack pointer to the caller's, if it got as far as computing that.
 */
enum cfi_step cfi_step(const struct cfi_rule *rule, struct stack_copy stack,
                       struct frame_registers *registers);

/*
 * Like cfi_step(), from the first instruction of any function. It needs no rule, because the return address
 * is still where the call has put it.
 */
enum cfi_step cfi_step_from_entry(struct stack_copy stack, struct frame_registers *registers);
