#include "arch/x86/decoder.h"

#define INSTRUCTION_BYTES_MAX 15

static struct decoder *open_decoder(void)
{
    struct decoder *decoder = g_new0(struct decoder, 1);
    if (cs_open(CS_ARCH_X86, CS_MODE_64, &decoder->handle) != CS_ERR_OK)
        g_error("this build of Capstone cannot decode x86");
    cs_option(decoder->handle, CS_OPT_DETAIL, CS_OPT_ON);
    decoder->instruction = cs_malloc(decoder->handle);
    return decoder;
}

/* Capstone 4 sorts a global table, without a lock, when it decodes its first instruction. */
static gpointer initialise_capstone(gpointer unused G_GNUC_UNUSED)
{
    static const uint8_t nop[] = {0x90};
    scoped(decoder) decoder = open_decoder();
    decode(decoder, nop, sizeof(nop), 0);
    return NULL;
}

struct decoder *decoder_new(void)
{
    static GOnce once = G_ONCE_INIT;
    g_once(&once, initialise_capstone, NULL);
    return open_decoder();
}

void decoder_free(struct decoder *decoder)
{
    cs_free(decoder->instruction, 1);
    cs_close(&decoder->handle);
    g_free(decoder);
}

const cs_insn *decode(struct decoder *decoder, const uint8_t *code, size_t bytes, uint64_t address)
{
    bool valid = cs_disasm_iter(decoder->handle, &code, &bytes, &address, decoder->instruction);
    return valid ? decoder->instruction : NULL;
}

const cs_insn *decode_in_file(struct decoder *decoder, const struct binary *binary, uint64_t address)
{
    uint8_t code[INSTRUCTION_BYTES_MAX];
    return decode(decoder, code, binary_read(binary, address, code, sizeof(code)), address);
}

uint64_t branch_target(const struct decoder *decoder, const cs_insn *instruction)
{
    const cs_x86_op *operand = &instruction->detail->x86.operands[0];
    /* Capstone puts `loop` in the group of relative branches, but not in that of jumps. */
    bool branches = instruction->id == X86_INS_CALL ||
                    cs_insn_group(decoder->handle, instruction, CS_GRP_JUMP) ||
                    cs_insn_group(decoder->handle, instruction, CS_GRP_BRANCH_RELATIVE);
    return branches && operand->type == X86_OP_IMM ? operand->imm : 0;
}

bool is_emulated(const cs_insn *instruction)
{
    const uint8_t *opcode = instruction->bytes;
    bool pushes = (opcode[opcode[0] == 0x41] & 0xf8) == 0x50;
    bool branches_if = (opcode[0] & 0xf0) == 0x70 || (opcode[0] == 0x0f && (opcode[1] & 0xf0) == 0x80);
    return pushes || branches_if || opcode[0] == 0xe8 || opcode[0] == 0xe9 || opcode[0] == 0xeb ||
           opcode[0] == 0x90;
}

int register_number(x86_reg name)
{
#define LETTERED(letter)                                                                                     \
    {                                                                                                        \
        X86_REG_R##letter##X, X86_REG_E##letter##X, X86_REG_##letter##X, X86_REG_##letter##L,                \
            X86_REG_##letter##H                                                                              \
    }
#define NAMED(name)                                                                                          \
    {                                                                                                        \
        X86_REG_R##name, X86_REG_E##name, X86_REG_##name, X86_REG_##name##L                                  \
    }
#define NUMBERED(number)                                                                                     \
    {                                                                                                        \
        X86_REG_R##number, X86_REG_R##number##D, X86_REG_R##number##W, X86_REG_R##number##B                  \
    }
    static const x86_reg widths[REGISTERS][5] = {
        LETTERED(A),  LETTERED(C),  LETTERED(D),  LETTERED(B),  NAMED(SP),    NAMED(BP),
        NAMED(SI),    NAMED(DI),    NUMBERED(8),  NUMBERED(9),  NUMBERED(10), NUMBERED(11),
        NUMBERED(12), NUMBERED(13), NUMBERED(14), NUMBERED(15),
    };
    for (int number = 0; number < REGISTERS; number++) {
        for (size_t width = 0; width < G_N_ELEMENTS(widths[number]) && widths[number][width]; width++) {
            if (widths[number][width] == name)
                return number;
        }
    }
    return NO_REGISTER;
}

static bool is_needed(x86_reg name, struct probe_needs needs)
{
    static const int arguments[] = {NUMBER_RDI, NUMBER_RSI, NUMBER_RDX, NUMBER_RCX, NUMBER_R8};
    for (unsigned i = 0; i < needs.arguments && i < G_N_ELEMENTS(arguments); i++) {
        if (register_number(name) == arguments[i])
            return true;
    }
    return needs.stack_pointer && register_number(name) == NUMBER_RSP;
}

/*
 * This accepts only a short list of instructions, because Capstone's own lists of written registers have
 * gaps.
 */
bool leaves_needs_intact(const cs_insn *instruction, struct probe_needs needs)
{
    const cs_x86_op *written = &instruction->detail->x86.operands[0];
    switch (instruction->id) {
    case X86_INS_ENDBR64:
    case X86_INS_NOP:
    case X86_INS_CMP:
    case X86_INS_TEST:
    case X86_INS_SYSCALL: /* it changes only rax, rcx and r11 */
        return true;
    case X86_INS_MUL: /* it writes rax and rdx */
        return !is_needed(X86_REG_RDX, needs);
    case X86_INS_MOV:
    case X86_INS_MOVABS:
    case X86_INS_MOVZX:
    case X86_INS_LEA:
    case X86_INS_ADD:
    case X86_INS_SUB:
    case X86_INS_AND:
    case X86_INS_OR:
    case X86_INS_XOR:
    case X86_INS_SHL:
    case X86_INS_SHR:
        return written->type == X86_OP_REG && !is_needed(written->reg, needs);
    default:
        return false;
    }
}
