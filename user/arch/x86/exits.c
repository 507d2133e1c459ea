/* Where to learn a function's result without a return probe, which an exception could not pass. */
#include "arch/machine.h"

#include "arch/x86/decoder.h"

#define EPILOGUE_INSTRUCTIONS_MAX 32

struct search {
    const struct binary *binary;
    const GArray *entries;
    struct decoder *decoder;
    GArray *reached, *exits;
};

/* Updates which register's earlier value each register has. False for an instruction that is not understood.
 */
static bool trace_copies(const cs_insn *instruction, int *sources)
{
    const cs_x86_op *operands = instruction->detail->x86.operands;
    int written = operands[0].type == X86_OP_REG ? register_number(operands[0].reg) : NO_REGISTER;
    int copied = NO_REGISTER;
    switch (instruction->id) {
    case X86_INS_NOP:
    case X86_INS_CMP:
    case X86_INS_TEST:
    case X86_INS_PREFETCHT0:
    case X86_INS_PREFETCHW:
        return true;
    case X86_INS_MOV:
        if (operands[1].type == X86_OP_REG && operands[1].size == sizeof(uint64_t))
            copied = register_number(operands[1].reg);
        break;
    case X86_INS_MOVZX:
    case X86_INS_MOVSXD:
    case X86_INS_LEA:
    case X86_INS_ADD:
    case X86_INS_SUB:
    case X86_INS_INC:
    case X86_INS_DEC:
    case X86_INS_AND:
    case X86_INS_OR:
    case X86_INS_XOR:
    case X86_INS_POP:
        break;
    default:
        return false;
    }
    if (written != NO_REGISTER)
        sources[written] = copied == NO_REGISTER ? NO_REGISTER : sources[copied];
    return true;
}

static uint64_t bytes_popped_after(const cs_insn *instruction, uint64_t before)
{
    const cs_x86_op *operands = instruction->detail->x86.operands;
    bool sets_pointer = operands[0].type == X86_OP_REG && operands[0].reg == X86_REG_RSP;
    if (before == UINT64_MAX ||
        (sets_pointer && (instruction->id != X86_INS_ADD || operands[1].type != X86_OP_IMM)))
        return UINT64_MAX;
    return before + (sets_pointer ? operands[1].imm : instruction->id == X86_INS_POP ? 8 : 0);
}

/* The register that holds the result here, if the code runs straight on to a return. */
static int settled_register(struct search *search, uint64_t address, uint64_t *frame_bytes)
{
    int sources[REGISTERS];
    for (int number = 0; number < REGISTERS; number++)
        sources[number] = number == NUMBER_RSP ? NO_REGISTER : number;
    for (int count = 0; count < EPILOGUE_INSTRUCTIONS_MAX; count++) {
        const cs_insn *instruction = decode_in_file(search->decoder, search->binary, address);
        if (instruction && instruction->id == X86_INS_RET)
            return sources[NUMBER_RAX];
        if (!instruction || !trace_copies(instruction, sources))
            break;
        *frame_bytes = bytes_popped_after(instruction, *frame_bytes);
        address += instruction->size;
    }
    return NO_REGISTER;
}

/* Adds the exit if the result is settled at `next`. */
static bool exits_to(struct search *search, struct function_exit exit, uint64_t next)
{
    int result = settled_register(search, next, &exit.frame_bytes);
    if (result == NO_REGISTER)
        return false;
    exit.result_register = result;
    g_array_append_val(search->exits, exit);
    return true;
}

static void reach(struct search *search, uint64_t address)
{
    for (guint i = 0; i < search->entries->len; i++) {
        if (g_array_index(search->entries, uint64_t, i) == address)
            return;
    }
    if (binary_in_text(search->binary, address))
        add_once(search->reached, address);
}

/* Where a jump through the file's table of linked functions leads; 0 for any other instruction. */
static uint64_t linked_target(const struct search *search, const cs_insn *instruction)
{
    const cs_x86_op *operand = &instruction->detail->x86.operands[0];
    if (instruction->id != X86_INS_JMP || operand->type != X86_OP_MEM || operand->mem.base != X86_REG_RIP)
        return 0;
    return binary_linked_function(search->binary,
                                  instruction->address + instruction->size + operand->mem.disp);
}

static uint64_t past_stub(struct search *search, uint64_t address)
{
    if (binary_in_text(search->binary, address))
        return address;
    const cs_insn *instruction = decode_in_file(search->decoder, search->binary, address);
    if (instruction && instruction->id == X86_INS_ENDBR64)
        instruction = decode_in_file(search->decoder, search->binary, address + instruction->size);
    return instruction ? linked_target(search, instruction) : 0;
}

static void visit(struct search *search, uint64_t address)
{
    /* No branch led here with the result settled, so this instruction must be single-stepped. */
    if (exits_to(search, (struct function_exit){.address = address}, address))
        return;
    const cs_insn *instruction = decode_in_file(search->decoder, search->binary, address);
    if (!instruction || instruction->id == X86_INS_UD2 || instruction->id == X86_INS_INT3)
        return;
    uint64_t next = address + instruction->size, target = branch_target(search->decoder, instruction);
    struct function_exit exit = {address, .emulated = is_emulated(instruction)};
    if (instruction->id == X86_INS_JMP && !target) {
        reach(search, linked_target(search, instruction));
    } else if (instruction->id == X86_INS_JMP) {
        if (!exits_to(search, exit, target))
            reach(search, past_stub(search, target));
    } else if (target && instruction->id != X86_INS_CALL) {
        /* Odd codes are the opposites of the even ones. */
        uint8_t taken = instruction->bytes[instruction->bytes[0] == 0x0f] & 0xf;
        struct function_exit falling = {address, 0, true, true, taken ^ 1, 0},
                             jumping = {address, 0, true, true, taken, 0};
        bool falls_out = exit.emulated && exits_to(search, falling, next);
        if (!falls_out)
            reach(search, next);
        if (falls_out || !exit.emulated || !exits_to(search, jumping, target))
            reach(search, past_stub(search, target));
    } else if (!binary_exports_address(search->binary, next)) {
        /* Else a call that never returns has ended the function. */
        reach(search, next);
    }
}

GArray *machine_exits(const struct binary *binary, uint64_t function, const GArray *entries)
{
    scoped(decoder) decoder = decoder_new();
    g_autoptr(GArray) reached = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    struct search search = {binary, entries, decoder, reached,
                            g_array_new(FALSE, FALSE, sizeof(struct function_exit))};
    add_once(reached, function);
    for (guint next = 0; next < reached->len && next < FUNCTION_INSTRUCTIONS_MAX; next++)
        visit(&search, g_array_index(reached, uint64_t, next));
    return search.exits;
}
