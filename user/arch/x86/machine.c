/* The x86-64 constants of arch/machine.h, the choice of probe points, and the search for references. */
#include "arch/machine.h"

#include <asm/prctl.h>
#include <elf.h>
#include <string.h>
#include <sys/syscall.h>

#include "arch/x86/decoder.h"

#define PROLOGUE_INSTRUCTIONS_MAX 16
#define USUAL_KEY_BLOCKS_OFFSET 0x510

const uint32_t machine_uretprobe_syscall = 335;

#define TEST_FUNCTION(name, instruction) ".balign 16\n" #name ": " instruction "; ret\n"
__asm__(".pushsection .text\n" TEST_FUNCTION(first_test_function, "nop")
            TEST_FUNCTION(second_test_function, "nop") TEST_FUNCTION(third_test_function, "nop")
                TEST_FUNCTION(stepped_test_function, "mov %rdi, %rax") ".popsection");
__attribute__((visibility("hidden"))) test_function first_test_function, second_test_function,
    third_test_function, stepped_test_function;

test_function *const machine_emulated_test_functions[] = {first_test_function, second_test_function,
                                                          third_test_function};
test_function *const machine_stepped_test_function = stepped_test_function;

/* The thread pointer is the address of the struct. */
int32_t machine_pthread_key_blocks(uint32_t offset, uint32_t pthread_bytes G_GNUC_UNUSED)
{
    return offset ? (int32_t)offset : USUAL_KEY_BLOCKS_OFFSET;
}

bool machine_syscall_sets_thread_pointer(uint64_t number, uint64_t first_argument)
{
    return number == SYS_arch_prctl && first_argument == ARCH_SET_FS;
}

bool machine_has_shadow_stack(const struct process *process)
{
    g_autofree char *features = process_status(process, "x86_Thread_features");
    return strstr(features, "shstk") != NULL;
}

static bool tests_first_argument(const cs_insn *instruction)
{
    const cs_x86_op *operands = instruction->detail->x86.operands;
    return instruction->id == X86_INS_TEST && operands[0].type == X86_OP_REG &&
           operands[1].type == X86_OP_REG && operands[0].reg == X86_REG_RDI && operands[1].reg == X86_REG_RDI;
}

/*
 * Returns the lowest offset after the entry that the function branches to, or `bytes`. A probe at or after it
 * could fire twice in one call, or not at all.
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
            /*
             * If this branch skips calls with a NULL argument, look for a point after it, where those calls
             * hit no probe.
             */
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

struct probe_point machine_point_after_syscall(const uint8_t *code, size_t bytes)
{
    scoped(decoder) decoder = decoder_new();
    uint64_t after = 0;
    const cs_insn *instruction;
    for (size_t at = 0; at < bytes && (instruction = decode(decoder, code + at, bytes - at, at));
         at += instruction->size) {
        if (instruction->id == X86_INS_SYSCALL && after)
            return (struct probe_point){0};
        after = instruction->id == X86_INS_SYSCALL ? at + instruction->size : after;
    }
    /*
     * In glibc, a comparison and a branch follow the system call. Prefer the branch, which the kernel
     * emulates.
     */
    instruction = after ? decode(decoder, code + after, bytes - after, after) : NULL;
    if (instruction && instruction->id == X86_INS_CMP) {
        after += instruction->size;
        instruction = decode(decoder, code + after, bytes - after, after);
    }
    return instruction ? (struct probe_point){after, is_emulated(instruction)} : (struct probe_point){0};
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

static void add_field_references(struct references *references, const cs_insn *instruction)
{
    const cs_x86 *detail = &instruction->detail->x86;
    for (int i = 0; i < detail->op_count && instruction->id != X86_INS_LEA && instruction->id != X86_INS_NOP;
         i++) {
        const cs_x86_op *operand = &detail->operands[i];
        int64_t offset = operand->mem.disp;
        if (operand->type != X86_OP_MEM || operand->mem.base == X86_REG_RIP ||
            operand->mem.base == X86_REG_RSP || offset < 0 || operand->size >= 64 ||
            offset + operand->size > 64)
            continue;
        bool is_stored = i == 0 && strstr(instruction->mnemonic, "mov");
        *(is_stored ? &references->stored_fields : &references->loaded_fields) |=
            ((1ULL << operand->size) - 1) << offset;
    }
}

struct references *machine_references(const struct binary *binary, uint64_t function)
{
    struct references *references = references_new();
    scoped(decoder) decoder = decoder_new();
    g_autoptr(GArray) reached = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    add_once(reached, function);
    for (guint next = 0; next < reached->len && next < FUNCTION_INSTRUCTIONS_MAX; next++) {
        uint64_t address = g_array_index(reached, uint64_t, next);
        const cs_insn *instruction = decode_in_file(decoder, binary, address);
        if (!instruction)
            continue;
        add_data_references(references->data, instruction);
        add_field_references(references, instruction);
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
