/* Compares the decoder with Capstone's disassembly text, on random instructions. */
#include "../unit.h"

#include <capstone/capstone.h>
#include <string.h>

#include "arch/arm64/decoder.h"

#define ADDRESS 0x7f1234567890ULL
#define WORDS 40000

/* Returns the bit for the general register that an operand starts with, or 0. */
static uint32_t register_bit(const char *operand)
{
    if (g_str_has_prefix(operand, "sp") || g_str_has_prefix(operand, "wsp"))
        return 1U << STACK_POINTER;
    return strchr("wx", *operand) && *operand && g_ascii_isdigit(operand[1])
               ? 1U << g_ascii_strtoull(operand + 1, NULL, 10)
               : 0;
}

static void check_registers(const struct instruction *instruction, const cs_insn *text)
{
    g_auto(GStrv) operands = g_strsplit(text->op_str, ", ", 0);
    const char *base = strchr(text->op_str, '[');
    uint32_t written = 0;
    bool only_reads = g_regex_match_simple("^(st|c?cm[pn]$|tst$|prf)", text->mnemonic, 0, 0);
    if (!only_reads && *operands)
        written = register_bit(operands[0]) |
                  (g_regex_match_simple("^ldn?p", text->mnemonic, 0, 0) ? register_bit(operands[1]) : 0);
    if (base && (strstr(base, "]!") || strstr(base, "], #")))
        written |= register_bit(base + 1);
    if (written & ~instruction->written)
        g_error("%08x is \"%s %s\", which writes more than %#x", instruction->code, text->mnemonic,
                text->op_str, instruction->written);
}

TEST(branches_targets_and_written_registers_agree)
{
    csh handle;
    assert_int_equal(cs_open(CS_ARCH_ARM64, CS_MODE_ARM, &handle), CS_ERR_OK);
    g_autoptr(GRegex) relative = g_regex_new("^(bl?|b\\..*|[ct]bn?z|adrp?)$", 0, 0, NULL);
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    int plain = 0, with_target = 0;
    for (int i = 0; i < WORDS; i++) {
        uint32_t code = g_rand_int(random);
        struct instruction instruction = decode(code, ADDRESS);
        cs_insn *text;
        if (!cs_disasm(handle, (const uint8_t *)&code, sizeof(code), ADDRESS, 1, &text))
            continue;
        bool is_relative = g_regex_match(relative, text->mnemonic, 0, NULL);
        assert_int_equal(is_relative || instruction.kind == KIND_LITERAL, instruction.target != 0);
        if (instruction.target)
            assert_int_equal(instruction.target, g_ascii_strtoull(strrchr(text->op_str, '#') + 1, NULL, 0));
        if (instruction.kind == KIND_PLAIN)
            check_registers(&instruction, text);
        plain += instruction.kind == KIND_PLAIN;
        with_target += instruction.target != 0;
        cs_free(text, 1);
    }
    cs_close(&handle);
    assert_true(plain > WORDS / 10 && with_target > WORDS / 10);
}

RUN_TESTS(cmocka_unit_test(branches_targets_and_written_registers_agree))
