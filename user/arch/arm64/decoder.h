/*
 * Decodes arm64 instructions, as far as the other files of arch/arm64 need. The encodings are from the Arm
 * Architecture Reference Manual, "A64 Instruction Set Encoding". Any thread may call these functions.
 */
#pragma once

#include "arch/common.h"

#define INSTRUCTION_BYTES 4U

#define CODE_NOP 0xd503201fU
#define CODE_SYSTEM_CALL 0xd4000001U
/* These sign the return address with key A or B. Adding AUTHENTICATE_INSTEAD gives the instruction that
 * undoes one. */
#define CODE_SIGN_A 0xd503233fU
#define CODE_SIGN_B 0xd503237fU
#define AUTHENTICATE_INSTEAD 0x80U

/* Register 31 is the stack pointer here. The zero register, which has the same encoding, is NO_REGISTER. */
enum {
    LINK_REGISTER = 30,
    STACK_POINTER = 31,
    NO_REGISTER = 32,
    REGISTERS
};

enum instruction_kind {
    KIND_UNKNOWN,       /* it may do anything */
    KIND_PLAIN,         /* it does not depend on its address, and the next instruction follows it */
    KIND_ADDRESS,       /* adr or adrp, which sets `result` to `target` */
    KIND_LITERAL,       /* a load from `target` */
    KIND_BRANCH,        /* to `target` */
    KIND_CONDITIONAL,   /* b.cond, cbz, cbnz, tbz or tbnz, to `target` */
    KIND_CALL,          /* of `target`, or through a register if that is 0 */
    KIND_INDIRECT,      /* a branch through the register `source` */
    KIND_RETURN,        /* ret */
    KIND_SIGNED_RETURN, /* retaa or retab, on which the kernel puts no uprobe */
    KIND_TRAP,          /* brk or udf */
};

/* A load or a store at a constant distance from a register. */
struct memory_access {
    unsigned count; /* the number of registers that it moves, to consecutive addresses; 0 if there is none */
    unsigned base, bytes_each;
    int64_t offset;
    bool is_store;
};

struct instruction {
    uint32_t code;
    enum instruction_kind kind;
    uint64_t target;
    uint32_t written; /* bit N is set if it may change general register N */
    /* If `result` is not NO_REGISTER, it is set to `source` plus `addend`, or as the kind says. */
    unsigned result, source;
    int64_t addend;
    struct memory_access access;
};

/* Decodes an instruction as if it were at `address`. */
struct instruction decode(uint32_t code, uint64_t address);

/* Decodes the instruction at offset `at` of a function that starts at `address`. Past its end, that is a
 * trap. */
struct instruction decode_at(const uint8_t *function, size_t bytes, uint64_t address, uint64_t at);

/* Decodes the instruction at `address` in a file. If there is none, the result is a trap. */
struct instruction decode_in_file(const struct binary *binary, uint64_t address);

/* Returns the target of a direct branch or call, or 0 for any other instruction. */
uint64_t branch_target(const struct instruction *instruction);

/* Returns whether the instruction is a `bti`, which marks where an indirect branch may land. */
bool is_landing_pad(uint32_t code);

/*
 * Returns whether every supported kernel emulates this instruction under a uprobe, instead of single-stepping
 * it. The list is that of arm_probe_decode_insn() in the kernel's arch/arm64/kernel/probes/decode-insn.c.
 */
bool is_emulated(const struct instruction *instruction);
