/* The choice of the instruction that a uprobe is put on. */
#include "../unit.h"

#include "arch/machine.h"

#define ENDBR64 "\xf3\x0f\x1e\xfa"
#define PUSH_RBP "\x55"
#define PUSH_R12 "\x41\x54"
#define TEST_RDI "\x48\x85\xff"
#define JE_FORWARD "\x74\x40"
#define CMP_GLOBAL "\x80\x3d\x01\x02\x14\x00\x00"
#define SUB_RSP "\x48\x83\xec\x18"
#define MOV_RDI_TO_RBX "\x48\x89\xfb"
#define CLEAR_ESI "\x31\xf6"
#define MUL_RSI "\x48\xf7\xe6"
#define RET "\xc3"

#define assert_point(code, needs, expected_offset, expected_emulated)                                        \
    do {                                                                                                     \
        struct probe_point point = machine_probe_point((const uint8_t *)(code), sizeof(code) - 1, needs);    \
        assert_int_equal(point.offset, expected_offset);                                                     \
        assert_int_equal(point.emulated, expected_emulated);                                                 \
    } while (0)

static const struct probe_needs like_malloc = {.arguments = 1, .stack_pointer = true};
static const struct probe_needs like_posix_memalign = {.arguments = 3, .stack_pointer = true};
static const struct probe_needs like_free = {.arguments = 1, .ignores_null = true};

TEST(the_first_emulated_instruction_is_chosen)
{
    assert_point(PUSH_R12 PUSH_RBP, like_malloc, 0, true);
    assert_point(ENDBR64 PUSH_RBP, like_malloc, 4, true);
    assert_point(CMP_GLOBAL PUSH_R12, like_posix_memalign, 7, true);
    assert_point(ENDBR64 MOV_RDI_TO_RBX TEST_RDI JE_FORWARD PUSH_RBP, like_malloc, 10, true);
}

TEST(free_is_probed_past_its_return_on_null)
{
    assert_point(ENDBR64 TEST_RDI JE_FORWARD PUSH_RBP, like_free, 9, true);
    assert_point(TEST_RDI JE_FORWARD RET, like_free, 3, true);
    assert_point(CMP_GLOBAL JE_FORWARD PUSH_RBP, like_free, 7, true);
}

TEST(a_needed_register_is_never_lost)
{
    assert_point(CLEAR_ESI PUSH_RBP, like_malloc, 2, true);
    assert_point(CLEAR_ESI PUSH_RBP, like_posix_memalign, 0, false);
    assert_point(MUL_RSI PUSH_RBP, like_malloc, 3, true);
    assert_point(MUL_RSI PUSH_RBP, like_posix_memalign, 0, false);
    assert_point(SUB_RSP PUSH_RBP, like_free, 4, true);
    assert_point(SUB_RSP PUSH_RBP, like_malloc, 0, false);
}

TEST(an_instruction_in_a_loop_is_not_chosen)
{
    assert_point(ENDBR64 PUSH_RBP "\xeb\xfd", like_malloc, 0, false);
}

TEST(what_cannot_be_decoded_is_probed_at_its_entry)
{
    assert_point(ENDBR64 "\x06" PUSH_RBP, like_malloc, 0, false);
    assert_point(ENDBR64, like_malloc, 0, false);
}

RUN_TESTS(cmocka_unit_test(the_first_emulated_instruction_is_chosen),
          cmocka_unit_test(free_is_probed_past_its_return_on_null),
          cmocka_unit_test(a_needed_register_is_never_lost),
          cmocka_unit_test(an_instruction_in_a_loop_is_not_chosen),
          cmocka_unit_test(what_cannot_be_decoded_is_probed_at_its_entry))
