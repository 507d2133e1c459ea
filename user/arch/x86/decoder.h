/*
 * Decodes x86-64 instructions with Capstone, and classifies them, for the other files of arch/x86. A decoder
 * is not thread-safe: one thread at a time may use each.
 */
#pragma once

#include <capstone/capstone.h>

#include "arch/common.h"

struct decoder {
    csh handle;
    cs_insn *instruction;
};

/* Returns a decoder, which the caller owns; never NULL. decoder_free() does not accept NULL. */
struct decoder *decoder_new(void);
void decoder_free(struct decoder *decoder);
DEFINE_SCOPED(decoder)

/*
 * Decodes the first instruction in `code`, as if it were at `address`. Returns NULL if the bytes are not a
 * valid instruction. The decoder owns the result, which is valid until it decodes another.
 */
const cs_insn *decode(struct decoder *decoder, const uint8_t *code, size_t bytes, uint64_t address);

/* Like decode(), for the instruction at `address` in a file. */
const cs_insn *decode_in_file(struct decoder *decoder, const struct binary *binary, uint64_t address);

/* Returns the target of a direct jump or call, or 0 for any other instruction. */
uint64_t branch_target(const struct decoder *decoder, const cs_insn *instruction);

/*
 * Returns whether every supported kernel emulates this instruction under a uprobe, instead of single-stepping
 * it. Those are the push of a register, relative jumps and calls, and the one-byte nop.
 */
bool is_emulated(const cs_insn *instruction);

/* The numbers of the general registers in the instruction encoding. */
enum {
    NO_REGISTER = -1,
    NUMBER_RAX = 0,
    NUMBER_RCX = 1,
    NUMBER_RDX = 2,
    NUMBER_RSP = 4,
    NUMBER_RSI = 6,
    NUMBER_RDI = 7,
    NUMBER_R8 = 8,
    REGISTERS = 16
};

/*
 * Returns the number of a general register, given its name at any width, or NO_REGISTER for any other
 * register.
 */
int register_number(x86_reg name);

/* Returns whether the instruction is known to leave the registers in `needs` unchanged. */
bool leaves_needs_intact(const cs_insn *instruction, struct probe_needs needs);
