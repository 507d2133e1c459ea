/* Puts detours on functions of this program, and calls them. */
#include "../unit.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "arch/detour.h"
#include "page_sampler.h"

typedef uint64_t function(uint64_t first, uint64_t second, uint64_t third);

#define FUNCTION(name, code)                                                                                 \
    __attribute__((visibility("hidden"))) function name, name##_end;                                         \
    __asm__(".pushsection .text\n.balign 16\n" #name ": " code "\n" #name "_end:\n.popsection")

/* Each of these functions returns the sum of its arguments. */
#define SUM "lea (%rdi, %rsi), %rax; add %rdx, %rax; ret"
FUNCTION(plain_sum, SUM);
FUNCTION(pushes, "push %r12; push %rbp; push %rbx; mov %rdi, %rbx; pop %rbx; pop %rbp; pop %r12;" SUM);
FUNCTION(starts_with_endbr, "endbr64; push %rbp; mov %rsp, %rbp; push %rbx; pop %rbx; pop %rbp;" SUM);
FUNCTION(reserves_stack, "sub $0x188, %rsp; mov %rdi, 8(%rsp); mov 8(%rsp), %rdi; add $0x188, %rsp;" SUM);
FUNCTION(branches_near, "test %rdi, %rdi; je 1f; nop; nop; nop;" SUM "; 1: lea (%rsi, %rdx), %rax; ret");
FUNCTION(branches_far, "test %rdi, %rdi; jne 1f; lea (%rsi, %rdx), %rax; ret; .skip 200, 0x90; 1:" SUM);
FUNCTION(reads_a_global, "cmpb $0x48, plain_sum(%rip); jne 1f; nop; nop; nop;" SUM "; 1: ud2");
FUNCTION(calls, "push %rbx; call plain_sum; pop %rbx; ret");
FUNCTION(only_jumps, ".byte 0xe9; .long plain_sum - . - 4");
FUNCTION(changes_an_argument, "add %rdx, %rsi; xor %edx, %edx;" SUM);

FUNCTION(too_short, "mov %edi, %eax; ret");
FUNCTION(loops_at_once, "push %rbx; 1: dec %rdi; nop; nop; nop; jg 1b; pop %rbx; ret");
FUNCTION(calls_through_a_register, "push %rbx; call *%rdi; pop %rbx; nop; nop; nop; ret");

extern const char __ehdr_start[];

#define PLAN(detour, name) plan(detour, name, name##_end)

static bool plan(struct detour *detour, function *start, function *end)
{
    scoped(binary) binary = binary_open(open("/proc/self/exe", O_RDONLY | O_CLOEXEC));
    uintptr_t bias = (uintptr_t)__ehdr_start;
    return detour_plan(detour, binary,
                       (struct symbol){(uintptr_t)start - bias, (uintptr_t)end - (uintptr_t)start}, bias);
}

static void write_code(uint64_t address, const void *code, size_t bytes)
{
    assert_int_equal(
        mprotect((void *)(address & -PAGE_BYTES), 2 * PAGE_BYTES, PROT_READ | PROT_WRITE | PROT_EXEC), 0);
    memcpy((void *)address, code, bytes);
}

static uint8_t area[3 * PAGE_BYTES];
static function *original;

static uint64_t wrapper(uint64_t first, uint64_t second, uint64_t third, function **fourth)
{
    return first * 1000000 + third * 1000 + (*fourth)(first, second, third);
}

static void check(function *start, function *end, unsigned jump_offset)
{
    struct detour detour;
    struct detour_code code;
    assert_true(plan(&detour, start, end));
    assert_int_equal(detour.jump_offset, jump_offset);
    assert_true(detour_assemble(&detour, (uintptr_t)area, (uintptr_t)wrapper, (uintptr_t)&original, &code));
    original = (function *)code.original;
    write_code((uintptr_t)area, code.bytes, sizeof(code.bytes));
    write_code(detour.function + jump_offset, code.jump, sizeof(code.jump));
    assert_int_equal(detour_jump_target(code.jump, detour.function + jump_offset), (uintptr_t)area);
    assert_int_equal(start(1, 20, 300), 1300321);
    assert_int_equal(start(0, 20, 300), 300320);
}

#define CHECK(name, jump_offset) check(name, name##_end, jump_offset)

TEST(the_wrapper_gets_the_arguments_and_can_call_the_function)
{
    CHECK(pushes, 2);
    CHECK(starts_with_endbr, 4);
    CHECK(reserves_stack, 7);
    CHECK(branches_near, 3);
    CHECK(branches_far, 3);
    CHECK(reads_a_global, 7);
    CHECK(calls, 1);
    CHECK(only_jumps, 0);
    CHECK(changes_an_argument, 0);
}

TEST(a_function_with_no_safe_place_is_refused)
{
    struct detour detour;
    assert_false(PLAN(&detour, too_short));
    assert_false(PLAN(&detour, loops_at_once));
    assert_false(PLAN(&detour, calls_through_a_register));
}

TEST(code_that_is_out_of_reach_is_refused)
{
    struct detour detour;
    struct detour_code code;
    assert_true(PLAN(&detour, pushes));
    uint64_t far = detour.function + (1ULL << 32);
    assert_false(detour_assemble(&detour, far, (uintptr_t)wrapper, far, &code));
}

RUN_TESTS(cmocka_unit_test(the_wrapper_gets_the_arguments_and_can_call_the_function),
          cmocka_unit_test(a_function_with_no_safe_place_is_refused),
          cmocka_unit_test(code_that_is_out_of_reach_is_refused))
