/* Chooses probe points and exits in functions of this program, puts detours on them, and calls them. */
#include "../unit.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "arch/detour.h"
#include "arch/machine.h"
#include "base/page_size.h"

typedef uint64_t function(uint64_t first, uint64_t second, uint64_t third);

#define FUNCTION(name, code)                                                                                 \
    __attribute__((visibility("hidden"))) function name, name##_end;                                         \
    __asm__(".pushsection .text\n.balign 16\n" #name ": " code "\n" #name "_end:\n.popsection")

#define SUM "add x0, x0, x1; add x0, x0, x2;"
#define SAVE "stp x29, x30, [sp, -16]!;"
#define RESTORE "ldp x29, x30, [sp], 16;"
#define BTI "hint 34;"
#define SIGN "hint 25;"
#define AUTHENTICATE "hint 29;"

/* Each of these functions returns the sum of its arguments. */
FUNCTION(plain_sum, SUM "ret");
FUNCTION(saves, SAVE "bl plain_sum;" RESTORE "ret");
FUNCTION(lands, BTI SAVE "bl plain_sum;" RESTORE "ret");
FUNCTION(signs, SIGN SAVE "bl plain_sum;" RESTORE AUTHENTICATE "ret");
FUNCTION(tests_zero, "cbz x0, 1f; adr x9, .;" SUM "ret; 1: add x0, x1, x2; ret");
FUNCTION(tests_bit, BTI "tbnz x0, 0, 1f; add x0, x1, x2; ret; 1:" SUM "ret");
FUNCTION(reads_global,
         "adrp x9, one; add x9, x9, :lo12:one; ldp x9, x10, [x9]; madd x0, x0, x9, x1; add x0, x0, x2; ret");
FUNCTION(only_jumps, "b plain_sum");

FUNCTION(loops_at_once, BTI "1: subs x0, x0, 1; b.gt 1b; ret");
FUNCTION(loads_literal, "ldr x0, 1f; ret; 1: .quad 1");
FUNCTION(compares_first, "cmp x0, 8; mov x9, x1; b.hi plain_sum; ret");
FUNCTION(copies_link, "mov x9, x30; b plain_sum");
FUNCTION(changes_argument, "mov x1, 0; b plain_sum");
FUNCTION(calls_kernel, "mov x8, 216; svc 0; cmn x0, 4096; b.hi plain_sum; ret");
FUNCTION(uses_fields, "ldr w9, [x0, 8]; stp w1, w2, [x0, 40]; str x1, [sp, 16]; ret");

__attribute__((used)) static const uint64_t one[] = {1, 0};
extern const char __ehdr_start[];
#define BIAS ((uintptr_t)__ehdr_start)

static struct binary *open_self(void)
{
    return binary_open(open("/proc/self/exe", O_RDONLY | O_CLOEXEC));
}

#define BYTES(name) ((uintptr_t)name##_end - (uintptr_t)(name))
#define PLAN(detour, name) plan(detour, name, BYTES(name))

static bool plan(struct detour *detour, function *start, size_t bytes)
{
    scoped(binary) binary = open_self();
    return detour_plan(detour, binary, (struct symbol){(uintptr_t)start - BIAS, bytes}, BIAS);
}

static void write_code(uint64_t address, const void *code, size_t bytes)
{
    uint64_t page = address & -kernel_page_bytes();
    assert_int_equal(mprotect((void *)page, address + bytes - page, PROT_READ | PROT_WRITE | PROT_EXEC), 0);
    memcpy((void *)address, code, bytes);
    __builtin___clear_cache((char *)address, (char *)address + bytes);
}

static struct {
    uint64_t code[DETOUR_CODE_BYTES / sizeof(uint64_t)];
    function *original;
} area;

static uint64_t wrapper(uint64_t first, uint64_t second, uint64_t third, function **fourth)
{
    return first * 1000000 + third * 1000 + (*fourth)(first, second, third);
}

static void check(function *start, size_t bytes, unsigned jump_offset)
{
    struct detour detour;
    struct detour_code code;
    assert_true(plan(&detour, start, bytes));
    assert_int_equal(detour.jump_offset, jump_offset);
    assert_true(
        detour_assemble(&detour, (uintptr_t)area.code, (uintptr_t)wrapper, (uintptr_t)&area.original, &code));
    area.original = (function *)code.original;
    write_code((uintptr_t)area.code, code.bytes, sizeof(code.bytes));
    write_code(detour.function + jump_offset, code.jump, sizeof(code.jump));
    assert_int_equal(detour_jump_target(code.jump, detour.function + jump_offset), (uintptr_t)area.code);
    assert_int_equal(start(1, 20, 300), 1300321);
    assert_int_equal(start(0, 20, 300), 300320);
    write_code(detour.function, detour.original, detour.moved_bytes);
    assert_int_equal(start(1, 20, 300), 321);
}

#define CHECK(name, jump_offset) check(name, BYTES(name), jump_offset)

TEST(the_wrapper_gets_the_arguments_and_can_call_the_function)
{
    CHECK(plain_sum, 0);
    CHECK(saves, 0);
    CHECK(lands, 4);
    CHECK(signs, 4);
    CHECK(tests_zero, 0);
    CHECK(tests_bit, 4);
    CHECK(reads_global, 0);
    CHECK(only_jumps, 0);
}

TEST(an_unsafe_or_distant_detour_is_refused)
{
    struct detour detour;
    struct detour_code code;
    assert_false(PLAN(&detour, loops_at_once));
    assert_false(PLAN(&detour, loads_literal));
    assert_true(PLAN(&detour, saves));
    uint64_t far = detour.function + (1 << 27);
    assert_false(detour_assemble(&detour, far, (uintptr_t)wrapper, far, &code));
}

#define ASSERT_POINT(name, expected_offset, is_emulated, ...)                                                \
    assert_point(                                                                                            \
        machine_probe_point((const uint8_t *)(name), BYTES(name), (struct probe_needs){__VA_ARGS__}),        \
        expected_offset, is_emulated)

static void assert_point(struct probe_point point, uint64_t offset, bool is_emulated)
{
    assert_int_equal(point.offset, offset);
    assert_int_equal(point.emulated, is_emulated);
}

TEST(a_probe_goes_to_an_emulated_instruction_that_has_what_it_needs)
{
    ASSERT_POINT(compares_first, 8, true, 2, true, false);
    ASSERT_POINT(tests_bit, 4, true, 1, true, false);
    ASSERT_POINT(tests_zero, 0, true, 1, false, false);
    ASSERT_POINT(tests_zero, 4, true, 1, false, true);
    ASSERT_POINT(changes_argument, 4, true, 1, true, false);
    ASSERT_POINT(changes_argument, 0, false, 2, true, false);
    ASSERT_POINT(signs, 8, true, 3, false, false);
    assert_point(machine_point_after_syscall((const uint8_t *)calls_kernel, BYTES(calls_kernel)), 12, true);
}

TEST(a_return_probe_comes_before_the_link_register_is_used)
{
    ASSERT_POINT(saves, 0, false, 1, true, false);
    ASSERT_POINT(signs, 0, false, 1, true, false);
    ASSERT_POINT(copies_link, 0, false, 1, true, false);
}

TEST(exits_and_references_are_found)
{
    scoped(binary) binary = open_self();
    g_autoptr(GArray) entries = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    g_autoptr(GArray) exits = machine_exits(binary, (uintptr_t)compares_first - BIAS, entries);
    assert_int_equal(exits->len, 2);
    assert_int_equal(g_array_index(exits, struct function_exit, 1).address, (uintptr_t)plain_sum + 8 - BIAS);

    scoped(references) global = machine_references(binary, (uintptr_t)reads_global - BIAS);
    assert_int_equal(global->data->len, 2);
    assert_int_equal(g_array_index(global->data, uint64_t, 1), (uintptr_t)&one[1] - BIAS);
    scoped(references) fields = machine_references(binary, (uintptr_t)uses_fields - BIAS);
    assert_int_equal(fields->loaded_fields, 0xfULL << 8);
    assert_int_equal(fields->stored_fields, 0xffULL << 40);
}

RUN_TESTS(cmocka_unit_test(the_wrapper_gets_the_arguments_and_can_call_the_function),
          cmocka_unit_test(an_unsafe_or_distant_detour_is_refused),
          cmocka_unit_test(a_probe_goes_to_an_emulated_instruction_that_has_what_it_needs),
          cmocka_unit_test(a_return_probe_comes_before_the_link_register_is_used),
          cmocka_unit_test(exits_and_references_are_found))
