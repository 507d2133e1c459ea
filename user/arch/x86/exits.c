/*
 * Finds the instructions at which a uprobe can read a function's result. This replaces a uretprobe on
 * functions that can throw, such as operator new: a C++ exception that unwinds through a uretprobe aborts the
 * process.
 */
#include "arch/machine.h"

#include "arch/x86/decoder.h"

#define EPILOGUE_INSTRUCTIONS_MAX 32

struct search {
    const struct binary *binary;
    const GArray *entries;
    struct decoder *decoder;
    GArray *reached, *exits;
};

/*
 * Tracks copies between registers. `sources[N]` is the register whose value at the start of the trace is in
 * register N, or NO_REGISTER. Returns false for an instruction whose effects are not known.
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

/*
 * If the code at `address` runs straight to a return, and the result is already in a register there, returns
 * that register. Otherwise returns NO_REGISTER. Adds the stack bytes that are popped on the way to
 * `*frame_bytes`.
 */
static int result_register_at(struct search *search, uint64_t address, uint64_t *frame_bytes)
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

/* Adds `exit`, and returns true, if the code at `next` returns a result that is already in a register. */
static bool try_add_exit(struct search *search, struct function_exit exit, uint64_t next)
{
    int result = result_register_at(search, next, &exit.frame_bytes);
    if (result == NO_REGISTER)
        return false;
    exit.result_register = result;
    g_array_append_val(search->exits, exit);
    return true;
}

static void enqueue(struct search *search, uint64_t address)
{
    if (!has_address(search->entries, address) && binary_in_text(search->binary, address))
        add_once(search->reached, address);
}

/*
 * If the instruction jumps through a GOT entry to a function of this file, returns that function. Otherwise
 * returns 0.
 */
static uint64_t got_jump_target(const struct search *search, const cs_insn *instruction)
{
    const cs_x86_op *operand = &instruction->detail->x86.operands[0];
    if (instruction->id != X86_INS_JMP || operand->type != X86_OP_MEM || operand->mem.base != X86_REG_RIP)
        return 0;
    return binary_linked_function(search->binary,
                                  instruction->address + instruction->size + operand->mem.disp);
}

static uint64_t resolve_plt_stub(struct search *search, uint64_t address)
{
    if (binary_in_text(search->binary, address))
        return address;
    const cs_insn *instruction = decode_in_file(search->decoder, search->binary, address);
    if (instruction && instruction->id == X86_INS_ENDBR64)
        instruction = decode_in_file(search->decoder, search->binary, address + instruction->size);
    return instruction ? got_jump_target(search, instruction) : 0;
}

static void visit(struct search *search, uint64_t address)
{
    /*
     * No emulated branch could serve as this exit, so the probe goes here and the kernel must single-step it.
     */
    if (try_add_exit(search, (struct function_exit){.address = address}, address))
        return;
    const cs_insn *instruction = decode_in_file(search->decoder, search->binary, address);
    if (!instruction || instruction->id == X86_INS_UD2 || instruction->id == X86_INS_INT3)
        return;
    uint64_t next = address + instruction->size, target = branch_target(search->decoder, instruction);
    struct function_exit exit = {address, .emulated = is_emulated(instruction)};
    if (instruction->id == X86_INS_JMP && !target) {
        enqueue(search, got_jump_target(search, instruction));
    } else if (instruction->id == X86_INS_JMP) {
        if (!try_add_exit(search, exit, target))
            enqueue(search, resolve_plt_stub(search, target));
    } else if (target && instruction->id != X86_INS_CALL) {
        /* Flipping the lowest bit of an x86 condition code negates the condition. */
        uint8_t taken = instruction->bytes[instruction->bytes[0] == 0x0f] & 0xf;
        struct function_exit not_taken = {address, 0, true, true, taken ^ 1, 0},
                             if_taken = {address, 0, true, true, taken, 0};
        bool exits_if_not_taken = exit.emulated && try_add_exit(search, not_taken, next);
        if (!exits_if_not_taken)
            enqueue(search, next);
        if (exits_if_not_taken || !exit.emulated || !try_add_exit(search, if_taken, target))
            enqueue(search, resolve_plt_stub(search, target));
    } else if (!binary_exports_address(search->binary, next)) {
        /*
         * If the next address starts an exported function, this function ended with a call that never
         * returns.
         */
        enqueue(search, next);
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
