/*
 * Fuzzes the analysis of machine code: probe points, function exits and detours. The input is the code of a
 * function. The results are checked against Capstone's disassembly text, which the code under test does not
 * use.
 */
#include <inttypes.h>

#include "arch/detour.h"
#include "arch/x86/decoder.h"
#include "elf_file.h"
#include "fuzz.h"

#define OTHER_FUNCTION (ELF_CODE + 0x40)
#define BIAS 0x7f0000000000ULL
#define TRAMPOLINE_AREA (BIAS - 0x100000)

struct header {
    uint8_t arguments : 3, stack_pointer : 1, ignores_null : 1, is_replacement_far : 1, has_other_entry : 1;
};

static struct decoder *checker;
static struct binary *library;

/*
 * Returns the instruction's text with an absolute address in place of a RIP-relative operand, so that an
 * instruction and its relocated copy compare equal.
 */
static char *normalized_text(const cs_insn *instruction)
{
    const char *operands = instruction->op_str, *pointer = strstr(operands, "ip");
    if (!pointer)
        return g_strdup_printf("%s %s", instruction->mnemonic, operands);
    char *rest = (char *)pointer + strlen("ip");
    uint64_t address = instruction->address + instruction->size;
    if (g_str_has_prefix(rest, " + "))
        address += g_ascii_strtoull(rest + 3, &rest, 0);
    else if (g_str_has_prefix(rest, " - "))
        address -= g_ascii_strtoull(rest + 3, &rest, 0);
    return g_strdup_printf("%s %.*s%#" PRIx64 "%s", instruction->mnemonic, (int)(pointer - operands),
                           operands, address, rest);
}

/*
 * Returns normalized_text() for the instruction at `*address` in the trampoline area, and advances past it.
 */
static char *next_normalized_text(const struct detour_code *code, uint64_t *address)
{
    size_t at = *address - TRAMPOLINE_AREA;
    require(at < sizeof(code->bytes));
    const cs_insn *instruction = decode(checker, code->bytes + at, sizeof(code->bytes) - at, *address);
    require(instruction);
    *address += instruction->size;
    return normalized_text(instruction);
}

static void check_copy(const struct detour *detour, const struct detour_code *code)
{
    uint64_t address = code->original;
    for (unsigned at = 0; at < detour->moved_bytes;) {
        require(code->resume_at[at] == (at > detour->jump_offset ? address : 0));
        const cs_insn *original =
            decode(checker, detour->original + at, detour->moved_bytes - at, detour->function + at);
        require(original);
        at += original->size;
        bool is_call = cs_insn_group(checker->handle, original, CS_GRP_CALL);
        g_autofree char *expected =
            is_call ? g_strconcat("jmp ", original->op_str, NULL) : normalized_text(original);
        if (is_call)
            g_free(next_normalized_text(code, &address));
        g_autofree char *copy = next_normalized_text(code, &address);
        if (!g_str_equal(copy, expected))
            g_error("\"%s\" has become \"%s\"", expected, copy);
        if (is_call) {
            uint64_t returns_to = detour->function + detour->moved_bytes;
            require(at == detour->moved_bytes &&
                    memcmp(code->bytes + (address - TRAMPOLINE_AREA), &returns_to, sizeof(returns_to)) == 0);
            address += sizeof(returns_to);
        }
    }
    require(detour_jump_target(code->bytes + (address - TRAMPOLINE_AREA), address) ==
            detour->function + detour->moved_bytes);
}

static void check_detour(size_t bytes, struct header header)
{
    struct detour detour;
    if (!detour_plan(&detour, library, (struct symbol){ELF_CODE, bytes}, BIAS))
        return;
    require(detour.jump_offset + DETOUR_JUMP_BYTES <= detour.moved_bytes &&
            detour.moved_bytes <= MIN(bytes, DETOUR_SPAN_BYTES));
    struct detour_code code;
    if (!detour_assemble(&detour, TRAMPOLINE_AREA,
                         header.is_replacement_far ? 0x10000 : TRAMPOLINE_AREA - 0x1000,
                         TRAMPOLINE_AREA + 0x1000, &code))
        return;
    require(detour_jump_target(code.jump, detour.function + detour.jump_offset) == TRAMPOLINE_AREA);
    check_copy(&detour, &code);
}

static void check_probe_point(const uint8_t *code, size_t bytes, struct header header)
{
    struct probe_needs needs = {header.arguments, header.stack_pointer, header.ignores_null};
    struct probe_point point = machine_probe_point(code, bytes, needs);
    require(point.emulated ? point.offset < bytes : !point.offset);
    size_t at = 0;
    while (at < point.offset) {
        const cs_insn *instruction = decode(checker, code + at, bytes - at, at);
        require(instruction);
        require(!needs.arguments || !g_str_has_prefix(instruction->op_str, "rdi,") ||
                instruction->id == X86_INS_CMP || instruction->id == X86_INS_TEST);
        at += instruction->size;
    }
    require(at == point.offset);
}

static void check_exits(struct header header)
{
    g_autoptr(GArray) entries = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    g_array_append_vals(entries, (uint64_t[]){ELF_CODE, OTHER_FUNCTION}, 1 + header.has_other_entry);
    g_autoptr(GArray) exits = machine_exits(library, ELF_CODE, entries);
    g_autoptr(GArray) addresses = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    for (guint i = 0; i < exits->len; i++) {
        const struct function_exit *exit = &g_array_index(exits, struct function_exit, i);
        require(binary_in_text(library, exit->address) && add_once(addresses, exit->address));
        require(exit->result_register < REGISTERS && exit->result_register != NUMBER_RSP);
        require(exit->condition < 16);
        const cs_insn *instruction = decode_in_file(checker, library, exit->address);
        require(instruction && (!exit->emulated || *instruction->mnemonic == 'j'));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    if (!library) {
        library = elf_file_new("other_function", OTHER_FUNCTION);
        checker = decoder_new();
    }
    struct header header;
    if (!take_header(&data, &bytes, &header, sizeof(header)) || bytes > ELF_CODE_BYTES_MAX)
        return 0;
    elf_file_set_code(library, data, bytes);
    check_probe_point(data, bytes, header);
    check_detour(bytes, header);
    check_exits(header);
    references_free(machine_references(library, ELF_CODE));
    return 0;
}
