/* Capstone, for the files that read x86 code. */
#pragma once

#include <capstone/capstone.h>

#include "arch/machine.h"

#define FUNCTION_INSTRUCTIONS_MAX 4096

struct decoder {
    csh handle;
    cs_insn *instruction;
};

struct decoder *decoder_new(void);
void decoder_free(struct decoder *decoder);
DEFINE_SCOPED(decoder)

/* NULL if the bytes are no instruction. The result is valid until the next call. */
const cs_insn *decode(struct decoder *decoder, const uint8_t *code, size_t bytes, uint64_t address);
const cs_insn *decode_in_file(struct decoder *decoder, const struct binary *binary, uint64_t address);

/* Where a direct jump or call leads; 0 for anything else. */
uint64_t branch_target(const struct decoder *decoder, const cs_insn *instruction);

/* What every supported kernel emulates: push of a register, relative jumps and calls, and the one-byte nop.
 */
bool is_emulated(const cs_insn *instruction);

/* As instructions encode them. */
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

/* Of a general register, or of any part of one. */
int register_number(x86_reg name);

bool leaves_needs_intact(const cs_insn *instruction, struct probe_needs needs);

/* To an array of uint64_t. Returns whether the address was new. */
bool add_once(GArray *addresses, uint64_t address);
