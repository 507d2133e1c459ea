/*
 * Plans and assembles detours for arm64, where the jump is one `b` instruction. No thread can be in the
 * middle of that, so none ever has to be moved.
 */
#include "arch/detour.h"

#include <string.h>

#include "arch/arm64/decoder.h"

#define FUNCTION_BYTES_MAX (64U << 10)

#define CODE_BRANCH 0x14000000U
#define CODE_ADR 0x10000000U
#define CODE_LOAD_LITERAL 0x58000000U
#define CODE_BRANCH_TO_REGISTER 0xd61f0000U
#define FOURTH_ARGUMENT 3
/* The calling convention lets anything between a call and the function change this register. */
#define SCRATCH_REGISTER 16

static bool signs_return_address(uint32_t code)
{
    return code == CODE_SIGN_A || code == CODE_SIGN_B;
}

/* A call would return into the trampoline, which has no unwind table. */
static bool can_move(const struct instruction *instruction)
{
    enum instruction_kind kind = instruction->kind;
    return (kind == KIND_PLAIN && instruction->code != CODE_SYSTEM_CALL) || kind == KIND_ADDRESS ||
           kind == KIND_BRANCH || kind == KIND_CONDITIONAL || kind == KIND_RETURN;
}

/* With branch protection, an indirect call must find the function's own first instruction, so that one stays.
 */
bool detour_plan(struct detour *detour, const struct binary *binary, struct symbol symbol, uint64_t bias)
{
    size_t bytes = MIN(symbol.bytes, FUNCTION_BYTES_MAX);
    g_autofree uint8_t *code = g_malloc(bytes + 1);
    bytes = symbol.address % INSTRUCTION_BYTES ? 0 : binary_read(binary, symbol.address, code, bytes);
    uint32_t first = decode_at(code, bytes, 0, 0).code;
    uint8_t offset = is_landing_pad(first) || signs_return_address(first) ? INSTRUCTION_BYTES : 0;
    *detour = (struct detour){symbol.address + bias, .jump_offset = offset,
                              .moved_bytes = offset + DETOUR_JUMP_BYTES};
    struct instruction moved = decode_at(code, bytes, detour->function, offset);
    if (!can_move(&moved))
        return false;
    memcpy(detour->original, code, detour->moved_bytes);
    for (size_t at = 0; at < bytes; at += INSTRUCTION_BYTES) {
        struct instruction instruction = decode_at(code, bytes, detour->function, at);
        if (instruction.kind != KIND_CALL && branch_target(&instruction) == detour->function + offset)
            return false;
    }
    return true;
}

struct assembler {
    uint32_t words[DETOUR_CODE_BYTES / INSTRUCTION_BYTES];
    unsigned count;
    uint64_t start;
    bool is_out_of_reach;
};

static uint64_t here(const struct assembler *out)
{
    return out->start + (uint64_t)out->count * INSTRUCTION_BYTES;
}

static void emit(struct assembler *out, uint32_t word)
{
    g_assert(out->count < G_N_ELEMENTS(out->words));
    out->words[out->count++] = word;
}

/* Returns the distance to `target` in instructions, as a field of this many bits. */
static uint32_t distance_field(struct assembler *out, uint64_t target, unsigned bits)
{
    int64_t distance = (int64_t)(target - here(out)) / INSTRUCTION_BYTES;
    out->is_out_of_reach |=
        target % INSTRUCTION_BYTES || distance < -(1LL << (bits - 1)) || distance >= 1LL << (bits - 1);
    return (uint32_t)distance & ((1U << bits) - 1);
}

static void emit_branch(struct assembler *out, uint64_t target)
{
    emit(out, CODE_BRANCH | distance_field(out, target, 26));
}

/* Emits a load of the register, then `next`, which must be a branch, and then the value to load. */
static void emit_constant(struct assembler *out, unsigned number, uint64_t value, uint32_t next)
{
    emit(out, CODE_LOAD_LITERAL | 2 << 5 | number);
    emit(out, next);
    emit(out, (uint32_t)value);
    emit(out, value >> 32);
}

static void move_instruction(struct assembler *out, const struct instruction *instruction)
{
    if (instruction->kind == KIND_ADDRESS) {
        emit_constant(out, instruction->code & 31, instruction->target, CODE_BRANCH | 3);
    } else if (instruction->kind == KIND_BRANCH) {
        emit_branch(out, instruction->target);
    } else if (instruction->kind == KIND_CONDITIONAL) {
        /* These reach 1 MiB at most, so the copy leads to an ordinary branch two instructions on. */
        bool tests_bit = (instruction->code & 0x7e000000) == 0x36000000;
        emit(out, (instruction->code & ~((tests_bit ? 0x3fffU : 0x7ffffU) << 5)) | 2 << 5);
        emit(out, CODE_BRANCH | 2);
        emit_branch(out, instruction->target);
    } else {
        emit(out, instruction->code);
    }
}

bool detour_assemble(const struct detour *detour, uint64_t address, uint64_t replacement,
                     uint64_t fourth_argument, struct detour_code *code)
{
    *code = (struct detour_code){0};
    struct assembler out = {.start = address};
    uint32_t first = decode_at(detour->original, detour->moved_bytes, 0, 0).code;
    if (signs_return_address(first))
        emit(&out, first + AUTHENTICATE_INSTEAD);
    emit(&out, CODE_ADR | distance_field(&out, fourth_argument, 19) << 5 | FOURTH_ARGUMENT);
    emit_constant(&out, SCRATCH_REGISTER, replacement, CODE_BRANCH_TO_REGISTER | SCRATCH_REGISTER << 5);
    code->original = here(&out);
    for (unsigned at = 0; at < detour->moved_bytes; at += INSTRUCTION_BYTES) {
        struct instruction instruction =
            decode_at(detour->original, detour->moved_bytes, detour->function, at);
        move_instruction(&out, &instruction);
    }
    emit_branch(&out, detour->function + detour->moved_bytes);
    /* The words that are left are 0, which is an undefined instruction. */
    memcpy(code->bytes, out.words, sizeof(code->bytes));

    struct assembler jump = {.start = detour->function + detour->jump_offset};
    emit_branch(&jump, address);
    memcpy(code->jump, jump.words, sizeof(code->jump));
    return !out.is_out_of_reach && !jump.is_out_of_reach;
}

uint64_t detour_jump_target(const uint8_t bytes[DETOUR_JUMP_BYTES], uint64_t address)
{
    struct instruction instruction = decode_at(bytes, DETOUR_JUMP_BYTES, address, 0);
    return instruction.kind == KIND_BRANCH ? instruction.target : 0;
}
