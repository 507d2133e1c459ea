#include "arch/detour.h"

#include <string.h>

#include "arch/x86/decoder.h"

#define FUNCTION_BYTES_MAX (64U << 10)
#define ARGUMENTS_PASSED 3

#define JUMP 0xe9
#define BREAKPOINT 0xcc

/* How far a function's first instruction moves the stack pointer; -1 if it does more that cannot be undone.
 */
static int64_t undoable_growth(const cs_insn *instruction)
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

/* Its address counts from the low half of the instruction pointer, which move_plain does not adjust. */
static bool uses_short_pointer(const cs_insn *instruction)
{
    const cs_x86 *detail = &instruction->detail->x86;
    for (unsigned i = 0; i < detail->op_count; i++) {
        if (detail->operands[i].type == X86_OP_MEM && detail->operands[i].mem.base == X86_REG_EIP)
            return true;
    }
    return false;
}

/* A call must come last, or it would return under the jump. Being as long as the jump, a direct one does. */
static bool can_move(const struct decoder *decoder, const cs_insn *instruction)
{
    if (branch_target(decoder, instruction))
        return is_emulated(instruction);
    return !cs_insn_group(decoder->handle, instruction, CS_GRP_CALL) && instruction->id != X86_INS_SYSCALL &&
           !uses_short_pointer(instruction);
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
    detour->jump_offset = jump_offset;
    detour->moved_bytes = at;
    memcpy(detour->original, code, at);
    return !is_branched_into(decoder, detour, code, bytes);
}

/*
 * The jump goes after the first instruction where it can. A uprobe that some other tool puts on the function
 * runs that instruction as the file has it, and would come back into the middle of a jump that was first.
 */
bool detour_plan(struct detour *detour, const struct binary *binary, struct symbol symbol, uint64_t bias)
{
    *detour = (struct detour){.function = symbol.address + bias};
    size_t bytes = MIN(symbol.bytes, FUNCTION_BYTES_MAX);
    g_autofree uint8_t *code = g_malloc(bytes + 1);
    bytes = binary_read(binary, symbol.address, code, bytes);
    scoped(decoder) decoder = decoder_new();
    const cs_insn *first = decode(decoder, code, bytes, detour->function);
    return first && ((undoable_growth(first) >= 0 && fits_at(decoder, detour, code, bytes, first->size)) ||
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

/* The field counts from the end of its instruction, which has `bytes_after` more. */
static void emit_distance(struct assembler *out, uint64_t target, unsigned bytes_after)
{
    int64_t distance = (int64_t)(target - (here(out) + sizeof(int32_t) + bytes_after));
    out->is_out_of_reach |= distance != (int32_t)distance;
    emit_number(out, distance, sizeof(int32_t));
}

static void emit_jump(struct assembler *out, uint64_t target)
{
    EMIT(out, JUMP);
    emit_distance(out, target, 0);
}

static void move_plain(struct assembler *out, const cs_insn *instruction)
{
    const cs_x86 *detail = &instruction->detail->x86;
    for (const cs_x86_op *operand = detail->operands; operand < detail->operands + detail->op_count;
         operand++) {
        if (operand->type != X86_OP_MEM || operand->mem.base != X86_REG_RIP)
            continue;
        unsigned field = detail->encoding.disp_offset, after = field + sizeof(int32_t);
        g_byte_array_append(out->bytes, instruction->bytes, field);
        emit_distance(out, instruction->address + instruction->size + operand->mem.disp,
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
        emit_distance(out, target, 0);
    } else if (instruction->id == X86_INS_CALL) {
        /* It returns to the function itself, where an unwinder knows its way. */
        EMIT(out, 0xff, 0x35); /* push from the address that follows the jump */
        emit_number(out, DETOUR_JUMP_BYTES, sizeof(int32_t));
        emit_jump(out, target);
        emit_number(out, instruction->address + instruction->size, sizeof(uint64_t));
    } else {
        emit_jump(out, target);
    }
}

static void emit_way_in(struct assembler *out, int64_t stack_growth, uint64_t stand_in,
                        uint64_t fourth_argument)
{
    if (stack_growth) {
        EMIT(out, 0x48, 0x81, 0xc4); /* add to rsp */
        emit_number(out, stack_growth, sizeof(int32_t));
    }
    EMIT(out, 0x48, 0x8d, 0x0d); /* lea into rcx */
    emit_distance(out, fourth_argument, 0);
    int64_t distance = (int64_t)(stand_in - here(out));
    if (llabs(distance) < (int64_t)DETOUR_REACH_BYTES) {
        emit_jump(out, stand_in);
        return;
    }
    EMIT(out, 0xff, 0x25, 0, 0, 0, 0); /* jump to the address that follows */
    emit_number(out, stand_in, sizeof(uint64_t));
}

bool detour_assemble(const struct detour *detour, uint64_t address, uint64_t stand_in,
                     uint64_t fourth_argument, struct detour_code *code)
{
    *code = (struct detour_code){0};
    scoped(decoder) decoder = decoder_new();
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    struct assembler out = {bytes, address, false};
    const cs_insn *instruction = decode(decoder, detour->original, detour->moved_bytes, detour->function);
    emit_way_in(&out, detour->jump_offset ? undoable_growth(instruction) : 0, stand_in, fourth_argument);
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
