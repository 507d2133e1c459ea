#include "target/machine.h"

#ifndef __x86_64__
#error "pyheapbpf supports x86-64 only"
#endif

#include <asm/prctl.h>
#include <capstone/capstone.h>
#include <elf.h>
#include <string.h>
#include <sys/syscall.h>

#define INSTRUCTION_BYTES_MAX 15
#define PROLOGUE_INSTRUCTIONS_MAX 16
#define FUNCTION_INSTRUCTIONS_MAX 4096

const uint16_t machine_elf_type = EM_X86_64;
const uint32_t machine_pthread_key_blocks = 0x510;
const uint32_t machine_uretprobe_syscall = 335;

bool machine_syscall_sets_thread_pointer(uint64_t number, uint64_t first_argument)
{
    return number == SYS_arch_prctl && first_argument == ARCH_SET_FS;
}

bool machine_has_shadow_stack(const struct process *process)
{
    g_autofree char *features = process_status(process, "x86_Thread_features");
    return strstr(features, "shstk") != NULL;
}

struct decoder {
    csh handle;
    cs_insn *instruction;
};

static struct decoder *decoder_new(void)
{
    struct decoder *decoder = g_new0(struct decoder, 1);
    if (cs_open(CS_ARCH_X86, CS_MODE_64, &decoder->handle) != CS_ERR_OK)
        g_error("this build of Capstone cannot decode x86");
    cs_option(decoder->handle, CS_OPT_DETAIL, CS_OPT_ON);
    decoder->instruction = cs_malloc(decoder->handle);
    return decoder;
}

static void decoder_free(struct decoder *decoder)
{
    cs_free(decoder->instruction, 1);
    cs_close(&decoder->handle);
    g_free(decoder);
}
DEFINE_SCOPED(decoder)

/* NULL if the bytes are no instruction. The result is valid until the next call. */
static const cs_insn *decode(struct decoder *decoder, const uint8_t *code, size_t bytes, uint64_t address)
{
    bool valid = cs_disasm_iter(decoder->handle, &code, &bytes, &address, decoder->instruction);
    return valid ? decoder->instruction : NULL;
}

/* Where a direct jump or call leads; 0 for anything else. */
static uint64_t branch_target(const struct decoder *decoder, const cs_insn *instruction)
{
    const cs_x86_op *operand = &instruction->detail->x86.operands[0];
    bool branches =
        instruction->id == X86_INS_CALL || cs_insn_group(decoder->handle, instruction, CS_GRP_JUMP);
    return branches && operand->type == X86_OP_IMM ? operand->imm : 0;
}

/* What every supported kernel emulates: push of a register, relative jumps and calls, and the one-byte nop.
 */
static bool is_emulated(const cs_insn *instruction)
{
    const uint8_t *opcode = instruction->bytes;
    bool pushes = (opcode[opcode[0] == 0x41] & 0xf8) == 0x50;
    bool branches_if = (opcode[0] & 0xf0) == 0x70 || (opcode[0] == 0x0f && (opcode[1] & 0xf0) == 0x80);
    return pushes || branches_if || opcode[0] == 0xe8 || opcode[0] == 0xe9 || opcode[0] == 0xeb ||
           opcode[0] == 0x90;
}

static bool is_needed(x86_reg name, struct probe_needs needs)
{
    static const x86_reg registers[][5] = {
        {X86_REG_RSP, X86_REG_ESP, X86_REG_SP, X86_REG_SPL},
        {X86_REG_RDI, X86_REG_EDI, X86_REG_DI, X86_REG_DIL},
        {X86_REG_RSI, X86_REG_ESI, X86_REG_SI, X86_REG_SIL},
        {X86_REG_RDX, X86_REG_EDX, X86_REG_DX, X86_REG_DL, X86_REG_DH},
    };
    for (unsigned row = !needs.stack_pointer; row <= needs.arguments && row < G_N_ELEMENTS(registers);
         row++) {
        for (unsigned width = 0; width < G_N_ELEMENTS(registers[row]); width++) {
            if (registers[row][width] == name)
                return true;
        }
    }
    return false;
}

/* A short list of instructions known to be harmless, since the decoder's own lists of effects have gaps. */
static bool leaves_needs_intact(const cs_insn *instruction, struct probe_needs needs)
{
    const cs_x86_op *written = &instruction->detail->x86.operands[0];
    switch (instruction->id) {
    case X86_INS_ENDBR64:
    case X86_INS_NOP:
    case X86_INS_CMP:
    case X86_INS_TEST:
    case X86_INS_SYSCALL: /* changes rax, rcx and r11 alone */
        return true;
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

static bool tests_first_argument(const cs_insn *instruction)
{
    const cs_x86_op *operands = instruction->detail->x86.operands;
    return instruction->id == X86_INS_TEST && operands[0].type == X86_OP_REG &&
           operands[1].type == X86_OP_REG && operands[0].reg == X86_REG_RDI && operands[1].reg == X86_REG_RDI;
}

/* The lowest offset that the function branches to, after its entry. A probe there could fire twice in a call.
 */
static uint64_t first_branch_target(struct decoder *decoder, const uint8_t *code, size_t bytes)
{
    uint64_t first = bytes;
    const cs_insn *instruction;
    for (size_t at = 0; at < bytes && (instruction = decode(decoder, code + at, bytes - at, at));
         at += instruction->size) {
        uint64_t target = branch_target(decoder, instruction);
        if (target)
            first = MIN(first, target);
    }
    return first;
}

struct probe_point machine_probe_point(const uint8_t *code, size_t bytes, struct probe_needs needs)
{
    scoped(decoder) decoder = decoder_new();
    uint64_t end = first_branch_target(decoder, code, bytes);
    struct probe_point best = {0};
    bool tested_for_null = false;
    uint64_t at = 0;
    for (int count = 0; count < PROLOGUE_INSTRUCTIONS_MAX && at < end; count++) {
        const cs_insn *instruction = decode(decoder, code + at, bytes - at, at);
        if (!instruction)
            break;
        if (is_emulated(instruction)) {
            best = (struct probe_point){at, true};
            /* Past a return on NULL, those calls cost nothing at all. */
            if (!needs.ignores_null || !tested_for_null || instruction->id != X86_INS_JE)
                break;
        } else if (!leaves_needs_intact(instruction, needs)) {
            break;
        }
        tested_for_null = tests_first_argument(instruction);
        at += instruction->size;
    }
    return best;
}

/* Returns whether the address was new. */
static bool add_once(GArray *addresses, uint64_t address)
{
    for (guint i = 0; i < addresses->len; i++) {
        if (g_array_index(addresses, uint64_t, i) == address)
            return false;
    }
    g_array_append_val(addresses, address);
    return true;
}

static void add_data_references(GArray *data, const cs_insn *instruction)
{
    const cs_x86 *detail = &instruction->detail->x86;
    for (const cs_x86_op *operand = detail->operands; operand < detail->operands + detail->op_count;
         operand++) {
        if (operand->type == X86_OP_MEM && operand->mem.base == X86_REG_RIP)
            add_once(data, instruction->address + instruction->size + operand->mem.disp);
    }
}

struct references *machine_references(const struct binary *binary, uint64_t function)
{
    struct references *references = g_new(struct references, 1);
    references->calls = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    references->data = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    scoped(decoder) decoder = decoder_new();
    g_autoptr(GArray) reached = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    add_once(reached, function);
    for (guint next = 0; next < reached->len && next < FUNCTION_INSTRUCTIONS_MAX; next++) {
        uint64_t address = g_array_index(reached, uint64_t, next);
        uint8_t code[INSTRUCTION_BYTES_MAX];
        const cs_insn *instruction =
            decode(decoder, code, binary_read(binary, address, code, sizeof(code)), address);
        if (!instruction)
            continue;
        add_data_references(references->data, instruction);
        uint64_t target = branch_target(decoder, instruction);
        if (target && instruction->id == X86_INS_CALL)
            add_once(references->calls, target);
        else if (target && binary_in_text(binary, target) && !binary_exports_address(binary, target))
            add_once(reached, target);
        if (instruction->id != X86_INS_JMP && instruction->id != X86_INS_RET &&
            instruction->id != X86_INS_UD2)
            add_once(reached, address + instruction->size);
    }
    return references;
}

void references_free(struct references *references)
{
    if (!references)
        return;
    g_array_unref(references->calls);
    g_array_unref(references->data);
    g_free(references);
}
