/* Sets of address ranges, compared with a bitmap. */
#include "../unit.h"

#include <stdbool.h>

#include "base/ranges.h"

#define ADDRESSES 60

/* Returns a random range. A quarter of the ranges are empty. */
static struct range any_range(GRand *random)
{
    uint64_t start = g_rand_int_range(random, 0, ADDRESSES), length = g_rand_int_range(random, 0, 4);
    return (struct range){start, MIN(start + length * length, ADDRESSES)};
}

/* The model has a bit for each address. */
static uint64_t bits_of(struct range range)
{
    return (1ULL << range.end) - (1ULL << range.start);
}

static void assert_agrees(const GArray *ranges, uint64_t model, struct range question)
{
    uint64_t bits = 0;
    for (guint i = 0; i < ranges->len; i++) {
        struct range range = g_array_index(ranges, struct range, i);
        assert_true(range.start < range.end);
        assert_true(!i || g_array_index(ranges, struct range, i - 1).end < range.start);
        bits |= bits_of(range);
    }
    assert_int_equal(bits, model);
    assert_int_equal(ranges_overlap(ranges, question), __builtin_popcountll(model & bits_of(question)));
}

TEST(adding_and_removing_agree_with_a_bitmap)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autoptr(GArray) ranges = ranges_new();
    uint64_t model = 0;
    for (int round = 0; round < 20000; round++) {
        struct range range = any_range(random);
        bool adds = g_rand_boolean(random);
        (adds ? ranges_add : ranges_remove)(ranges, range);
        model = adds ? model | bits_of(range) : model & ~bits_of(range);
        assert_agrees(ranges, model, any_range(random));
    }
}

TEST(any_list_is_normalized_into_its_union)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    for (int round = 0; round < 2000; round++) {
        g_autoptr(GArray) ranges = ranges_new();
        uint64_t model = 0;
        for (int i = 0; i < round % 20; i++) {
            struct range range = any_range(random);
            g_array_append_val(ranges, range);
            model |= bits_of(range);
        }
        ranges_normalize(ranges);
        assert_agrees(ranges, model, any_range(random));
    }
}

RUN_TESTS(cmocka_unit_test(adding_and_removing_agree_with_a_bitmap),
          cmocka_unit_test(any_list_is_normalized_into_its_union))
