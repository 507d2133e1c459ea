/* Ranges that system calls fill without page faults, and sets of pages, each compared with a simple model. */
#include "../unit.h"

#include "base/page_set.h"
#include "ledger/fills.h"

#define ADDRESSES 64
#define STACKS 4

static struct range any_range(GRand *random)
{
    uint64_t start = g_rand_int_range(random, 0, ADDRESSES), length = g_rand_int_range(random, 1, 12);
    return (struct range){start, MIN(start + length, ADDRESSES)};
}

TEST(each_address_belongs_to_the_first_call_that_filled_it)
{
    static const struct stack stacks[STACKS];
    const struct stack *model[2 * ADDRESSES] = {0};
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct fills *fills = fills_new();
    for (int round = 1; round < 20000; round++) {
        struct range range = any_range(random);
        const struct stack *stack = &stacks[g_rand_int_range(random, 0, STACKS)];
        int step = g_rand_int_range(random, 0, 5);
        if (step < 2)
            fills_add(fills, (struct fill){range, stack, round, false});
        else if (step == 2)
            fills_copy(fills, range, range.start + ADDRESSES, round);
        else
            fills_remove(fills,
                         step == 3 ? range : (struct range){range.start + ADDRESSES, range.end + ADDRESSES});
        for (uint64_t at = range.start; at < range.end; at++) {
            const struct stack **slot = &model[at + (step == 2 || step == 4 ? ADDRESSES : 0)];
            *slot = step > 2 ? NULL : *slot ? *slot : step == 2 ? model[at] : stack;
        }
        for (uint64_t at = 0; at < G_N_ELEMENTS(model); at++) {
            const struct fill *found = fills_find(fills, at);
            assert_ptr_equal(found ? found->stack : NULL, model[at]);
        }
    }
    fills_expire(fills, 20000);
    for (uint64_t at = 0; at < G_N_ELEMENTS(model); at++)
        assert_null(fills_find(fills, at));
    fills_free(fills);
}

TEST(a_set_of_pages_counts_each_number_once)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    g_autoptr(GHashTable) model = g_hash_table_new(NULL, NULL);
    scoped(page_set) set = page_set_new();
    for (int round = 0; round < 2000; round++) {
        uint64_t numbers[100], start = (uint64_t)g_rand_int_range(random, 0, 4) << 54;
        start += g_rand_int_range(random, 0, 200000);
        size_t count = g_rand_int_range(random, 0, G_N_ELEMENTS(numbers));
        for (size_t i = 0; i < count; i++) {
            numbers[i] = start + i * (round % 3 ? 1 : 7919);
            g_hash_table_add(model, GSIZE_TO_POINTER(numbers[i]));
        }
        page_set_add(set, numbers, count);
        assert_int_equal(page_set_count(set), g_hash_table_size(model));
    }
}

RUN_TESTS(cmocka_unit_test(each_address_belongs_to_the_first_call_that_filled_it),
          cmocka_unit_test(a_set_of_pages_counts_each_number_once))
