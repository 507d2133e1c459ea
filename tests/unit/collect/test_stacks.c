/* The stack table, stack ids, line tables, file names, and the choice of the line to blame. */
#include "../unit.h"

#include "collect/stack_ids.h"
#include "python/line_table.h"
#include "python/paths.h"

TEST(equal_stacks_are_one_and_a_full_table_still_finds_them)
{
    scoped(stack_table) table = stack_table_new(2);
    char name[] = "train";
    const struct frame *frame = stack_table_frame(table, (struct frame){name, "/a.py", "a.py", .line = 1});
    name[0] = 'X';
    assert_string_equal(frame->name, "train");
    const struct stack *root = stack_table_push(table, NULL, frame);
    const struct stack *deeper = stack_table_push(table, root, frame);
    assert_ptr_not_equal(root, deeper);
    assert_null(stack_table_push(table, deeper, frame));
    assert_ptr_equal(stack_table_push(table, root, frame), deeper);
    assert_non_null(stack_table_label(table, "train"));
    assert_null(stack_table_label(table, "one too many"));
}

TEST(an_id_outlives_one_generation_but_not_two)
{
    scoped(stack_ids) ids = stack_ids_new(10);
    for (uint64_t id = 1; id <= 25; id++)
        assert_int_equal(stack_ids_add(ids, (struct known_stack){.id = id}), id % 10 == 0);
    for (uint64_t id = 1; id <= 25; id++)
        assert_int_equal(stack_ids_find(ids, id) != NULL, id > 10);
}

TEST(a_damaged_line_table_is_read_within_its_bounds)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int round = 0; round < 20000; round++) {
        size_t bytes = g_rand_int_range(random, 0, 24);
        g_autofree uint8_t *data = g_malloc(bytes);
        for (size_t i = 0; i < bytes; i++)
            data[i] = g_rand_int(random);
        struct line_table table = {10 + round % 2, INT32_MAX - 1, data, bytes};
        assert_int_equal(line_of_instruction(&table, INT32_MAX), 0);
        assert_int_equal(line_of_instruction(&table, -1), table.first_line);
    }
}

TEST(files_are_named_as_a_person_would)
{
    static const struct {
        const char *path, *expected;
        bool in_library;
    } cases[] = {
        {"/home/u/jobs/../src/train.py", "train.py", false},
        {"/home/u/src/data/loader.py", "data/loader.py", false},
        {"/home/u/jobs/config.py", "config.py", false},
        {"/home/u/src2/other.py", "/home/u/src2/other.py", false},
        {"/home/u/src/.venv/lib/python3.12/site-packages/torch/nn/__init__.py", "torch/nn/__init__.py", true},
        {"/usr/lib/python3/dist-packages/numpy/lib/npyio.py", "numpy/lib/npyio.py", true},
        {"/usr/lib/python3.11/json/decoder.py", "json/decoder.py", true},
        {"<frozen importlib._bootstrap>", "<frozen importlib._bootstrap>", true},
        {"<string>", "<string>", false},
    };
    g_auto(GStrv) roots =
        source_roots("/home/u/jobs", (char *[]){"python", "-u", "../src/train.py", "b.py", NULL});
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        bool in_library;
        g_autofree char *name = shorten_path(roots, cases[i].path, &in_library);
        assert_string_equal(name, cases[i].expected);
        assert_int_equal(in_library, cases[i].in_library);
    }
}

/* Asserts which file of a stack is blamed. The paths start at the outermost frame: "a.py lib/b.py". */
static void assert_blames(const char *paths, const char *expected)
{
    scoped(stack_table) table = stack_table_new(100);
    const struct stack *stack = NULL;
    g_auto(GStrv) list = g_strsplit(paths, " ", 0);
    for (char **path = list; *path; path++) {
        struct frame frame = {"f", *path, .line = 1};
        g_autofree char *short_path = shorten_path((char *[]){NULL}, *path, &frame.in_library);
        frame.short_path = short_path;
        stack = stack_table_push(table, stack, stack_table_frame(table, frame));
    }
    assert_string_equal(blamed_frame(stack)->short_path, expected);
}

TEST(the_innermost_line_that_the_user_wrote_is_blamed)
{
    assert_blames("/a.py /site-packages/l.py /b.py /site-packages/m.py", "/b.py");
    assert_blames("/a.py <string> <__array_function__> /site-packages/m.py", "/a.py");
    assert_blames("/env/bin/ipython /site-packages/l.py <ipython-input-1> <string>", "<ipython-input-1>");
    assert_blames("<string> <__array_function__> /site-packages/m.py", "<string>");
    assert_blames("/env/bin/tool /site-packages/l.py /site-packages/m.py", "m.py");
    assert_blames("<string> /lib/python3.12/multiprocessing/spawn.py /site-packages/m.py", "m.py");
    assert_null(blamed_frame(NULL));
}

RUN_TESTS(cmocka_unit_test(the_innermost_line_that_the_user_wrote_is_blamed),
          cmocka_unit_test(equal_stacks_are_one_and_a_full_table_still_finds_them),
          cmocka_unit_test(an_id_outlives_one_generation_but_not_two),
          cmocka_unit_test(a_damaged_line_table_is_read_within_its_bounds),
          cmocka_unit_test(files_are_named_as_a_person_would))
