/* Plans and assembles detours for x86-64, where the jump is a 5-byte `jmp rel32`. */
#include "arch/detour.h"

#include <assert.h>
#include <string.h>

#include "arch/x86/decoder.h"

#define FUNCTION_BYTES_MAX (64U << 10)
#define ARGUMENTS_PASSED 3

#define JUMP 0xe9
#define BREAKPOINT 0xcc

/*
 * If the jump goes after a function's first instruction, the trampoline must undo that instruction. Returns
 * how many bytes the instruction takes from the stack, or -1 if it has another effect that matters and cannot
 * be undone.
 */
static int64_t reversible_stack_growth(const cs_insn *instruction)
{
    const cs_x86_op *operands = instruction->detail->x86.operands;
    if (instruction->id == X86_INS_PUSH && is_emulated(instruction))
        return sizeof(uint64_t);
    if (instruction->id == X86_INS_SUB && operands[0].type == X86_OP_REG && operands[0].reg == X86_REG_RSP &&
        operands[1].type == X86_OP_IMM)
        return operands[1].imm;
    bool is_harmless = instruction->id != X86_INS_SYSCALL &&
                       leaves_needs_intact(instruction, (struct probe_needs){ARGUMENTS_PASSED, true, false});
    return is_harmless ? 0 : -1;
}

/* Returns whether the function branches to an address after its entry and before the end of the jump. */
static bool is_branched_into(struct decoder *decoder, const struct detour *detour, const uint8_t *code,
                             size_t bytes)
{
    const cs_insn *instruction;
    for (size_t at = 0;
         at < bytes && (instruction = decode(decoder, code + at, bytes - at, detour->function + at));
         at += instruction->size) {
        uint64_t offset = branch_target(decoder, instruction) - detour->function;
        if (offset && offset < detour->jump_offset + (uint64_t)DETOUR_JUMP_BYTES)
            return true;
    }
    return false;
}

static bool is_conditional_jump(const cs_insn *instruction)
{
    return is_emulated(instruction) &&
           ((instruction->bytes[0] & 0xf0) == 0x70 || instruction->bytes[0] == 0x0f);
}

/*
 * Returns whether the instruction has an operand relative to eip, the low half of rip. move_plain() does not
 * adjust those.
 */
static bool is_eip_relative(const cs_insn *instruction)
{
    const cs_x86 *detail = &instruction->detail->x86;
    for (unsigned i = 0; i < detail->op_count; i++) {
        if (detail->operands[i].type == X86_OP_MEM && detail->operands[i].mem.base == X86_REG_EIP)
            return true;
    }
    return false;
}

/*
 * Returns whether the instruction can be relocated. A call must be the last of the relocated instructions, or
 * it would return into the middle of the jump. A direct call always is the last, because it is as long as the
 * jump.
 */
static bool can_move(const struct decoder *decoder, const cs_insn *instruction)
{
    if (branch_target(decoder, instruction))
        return is_emulated(instruction);
    return !cs_insn_group(decoder->handle, instruction, CS_GRP_CALL) && instruction->id != X86_INS_SYSCALL &&
           !is_eip_relative(instruction);
}

static bool fits_at(struct decoder *decoder, struct detour *detour, const uint8_t *code, size_t bytes,
                    uint8_t jump_offset)
{
    size_t at = 0;
    while (at < jump_offset + (size_t)DETOUR_JUMP_BYTES) {
        const cs_insn *instruction = decode(decoder, code + at, bytes - at, detour->function + at);
        if (!instruction || !can_move(decoder, instruction))
            return false;
        at += instruction->size;
    }
    /* An instruction has at most 15 bytes, so this is at most 15 before the jump, 4 within it and 15 more. */
    assert(at <= DETOUR_SPAN_BYTES);
    detour->jump_offset = jump_offset;
    detour->moved_bytes = at;
    memcpy(detour->original, code, at);
    return !is_branched_into(decoder, detour, code, bytes);
}

/*
 * The jump goes after the first instruction where possible. If another tool puts a uprobe on the function,
 * the kernel runs the first instruction as the file has it, and then continues after it. If the jump came
 * first, that would be in the middle of the jump.
 */
bool detour_plan(struct detour *detour, const struct binary *binary, struct symbol symbol, uint64_t bias)
{
    *detour = (struct detour){.function = symbol.address + bias};
    size_t bytes = MIN(symbol.bytes, FUNCTION_BYTES_MAX);
    g_autofree uint8_t *code = g_malloc(bytes + 1);
    bytes = binary_read(binary, symbol.address, code, bytes);
    scoped(decoder) decoder = decoder_new();
    const cs_insn *first = decode(decoder, code, bytes, detour->function);
    return first &&
           ((reversible_stack_growth(first) >= 0 && fits_at(decoder, detour, code, bytes, first->size)) ||
            fits_at(decoder, detour, code, bytes, 0));
}

struct assembler {
    GByteArray *bytes;
    uint64_t start;
    bool is_out_of_reach;
};

static uint64_t here(const struct assembler *out)
{
    return out->start + out->bytes->len;
}

#define EMIT(out, ...)                                                                                       \
    g_byte_array_append((out)->bytes, (uint8_t[]){__VA_ARGS__}, sizeof((uint8_t[]){__VA_ARGS__}))

static void emit_number(struct assembler *out, uint64_t number, unsigned bytes)
{
    g_byte_array_append(out->bytes, (const uint8_t *)&number, bytes);
}

/*
 * Emits the 32-bit displacement to `target`. It is relative to the end of its instruction, which has
 * `bytes_after` more bytes after this field.
 */
static void emit_displacement(struct assembler *out, uint64_t target, unsigned bytes_after)
{
    int64_t distance = (int64_t)(target - (here(out) + sizeof(int32_t) + bytes_after));
    out->is_out_of_reach |= distance != (int32_t)distance;
    emit_number(out, distance, sizeof(int32_t));
}

static void emit_jump(struct assembler *out, uint64_t target)
{
    EMIT(out, JUMP);
    emit_displacement(out, target, 0);
}

/* Copies an instruction that is not a direct branch, and adjusts its rip-relative operand if it has one. */
static void move_plain(struct assembler *out, const cs_insn *instruction)
{
    const cs_x86 *detail = &instruction->detail->x86;
    for (const cs_x86_op *operand = detail->operands; operand < detail->operands + detail->op_count;
         operand++) {
        if (operand->type != X86_OP_MEM || operand->mem.base != X86_REG_RIP)
            continue;
        unsigned field = detail->encoding.disp_offset, after = field + sizeof(int32_t);
        g_byte_array_append(out->bytes, instruction->bytes, field);
        emit_displacement(out, instruction->address + instruction->size + operand->mem.disp,
                          instruction->size - after);
        g_byte_array_append(out->bytes, instruction->bytes + after, instruction->size - after);
        return;
    }
    g_byte_array_append(out->bytes, instruction->bytes, instruction->size);
}

static void move_instruction(struct assembler *out, const struct decoder *decoder, const cs_insn *instruction)
{
    uint64_t target = branch_target(decoder, instruction);
    if (!target) {
        move_plain(out, instruction);
    } else if (is_conditional_jump(instruction)) {
        EMIT(out, 0x0f, 0x80 | (instruction->bytes[instruction->bytes[0] == 0x0f] & 0x0f));
        emit_displacement(out, target, 0);
    } else if (instruction->id == X86_INS_CALL) {
        /*
         * A call becomes a push and a jump, so that the callee returns into the original function, which has
         * unwind information.
         */
        EMIT(out, 0xff, 0x35); /* push [rip + 5]: the return address, which is stored after the jump */
        emit_number(out, DETOUR_JUMP_BYTES, sizeof(int32_t));
        emit_jump(out, target);
        emit_number(out, instruction->address + instruction->size, sizeof(uint64_t));
    } else {
        emit_jump(out, target);
    }
}

/*
 * Emits the start of the trampoline, which undoes the function's first instruction, sets the fourth argument
 * and jumps to the replacement.
 */
static void emit_call_of_replacement(struct assembler *out, int64_t stack_growth, uint64_t replacement,
                                     uint64_t fourth_argument)
{
    if (stack_growth) {
        EMIT(out, 0x48, 0x81, 0xc4); /* add rsp, imm32 */
        emit_number(out, stack_growth, sizeof(int32_t));
    }
    EMIT(out, 0x48, 0x8d, 0x0d); /* lea rcx, [rip + disp32] */
    emit_displacement(out, fourth_argument, 0);
    int64_t distance = (int64_t)(replacement - here(out));
    if (llabs(distance) < (int64_t)DETOUR_REACH_BYTES) {
        emit_jump(out, replacement);
        return;
    }
    EMIT(out, 0xff, 0x25, 0, 0, 0, 0); /* jmp [rip]: to the address that is stored next */
    emit_number(out, replacement, sizeof(uint64_t));
}

bool detour_assemble(const struct detour *detour, uint64_t address, uint64_t replacement,
                     uint64_t fourth_argument, struct detour_code *code)
{
    *code = (struct detour_code){0};
    scoped(decoder) decoder = decoder_new();
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    struct assembler out = {bytes, address, false};
    const cs_insn *instruction = decode(decoder, detour->original, detour->moved_bytes, detour->function);
    emit_call_of_replacement(&out, detour->jump_offset ? reversible_stack_growth(instruction) : 0,
                             replacement, fourth_argument);
    code->original = here(&out);
    for (unsigned at = 0; at < detour->moved_bytes; at += instruction->size) {
        instruction = decode(decoder, detour->original + at, detour->moved_bytes - at, detour->function + at);
        code->resume_at[at] = at > detour->jump_offset ? here(&out) : 0;
        move_instruction(&out, decoder, instruction);
    }
    emit_jump(&out, detour->function + detour->moved_bytes);
    if (bytes->len > sizeof(code->bytes))
        return false;
    memset(code->bytes, BREAKPOINT, sizeof(code->bytes));
    memcpy(code->bytes, bytes->data, bytes->len);

    g_byte_array_set_size(bytes, 0);
    out.start = detour->function + detour->jump_offset;
    emit_jump(&out, address);
    memcpy(code->jump, bytes->data, sizeof(code->jump));
    return !out.is_out_of_reach;
}

uint64_t detour_jump_target(const uint8_t bytes[DETOUR_JUMP_BYTES], uint64_t address)
{
    int32_t distance;
    memcpy(&distance, bytes + 1, sizeof(distance));
    return bytes[0] == JUMP ? address + DETOUR_JUMP_BYTES + distance : 0;
}
