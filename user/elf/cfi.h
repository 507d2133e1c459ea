/* From a frame's registers to its caller's, by the rules in a file's .eh_frame. */
#pragma once

#include "arch/x86/dwarf_registers.h"
#include "elf/binary.h"

struct frame_registers {
    uint64_t values[DWARF_REGISTERS];
    uint32_t known; /* a bit for each */
};

/* Part of a thread's stack. */
struct stack_copy {
    struct range range;
    const uint8_t *bytes;
};

struct cfi;

/* Borrows the binary. NULL if it has no rules, or too many. */
struct cfi *cfi_open(const struct binary *binary);
void cfi_free(struct cfi *rules);

/* The rules at one instruction, to be freed with g_free. It needs nothing else to stay. */
struct cfi_rule;

/* NULL if there is none. `rules` may be NULL. */
struct cfi_rule *cfi_rule_at(struct cfi *rules, uint64_t address);

enum cfi_step {
    STEP_TO_CALLER,
    STEP_TO_INTERRUPTED, /* by a signal, so its program counter is no return address */
    STEP_AT_ROOT,
    STEP_FAILED,
};

/* `rule` may be NULL. Even a step that fails leaves the caller's stack pointer, if that could be worked out.
 */
enum cfi_step cfi_step(const struct cfi_rule *rule, struct stack_copy stack,
                       struct frame_registers *registers);

/* The step from the first instruction of any function. */
enum cfi_step cfi_step_from_entry(struct stack_copy stack, struct frame_registers *registers);
