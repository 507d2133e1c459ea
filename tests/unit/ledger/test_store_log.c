/* Which line is blamed for a container's growth. */
#include "../unit.h"

#include "ledger/store_log.h"

static const struct frame leaker, other_leaker, pusher, popper;

TEST(the_leaking_line_is_found_among_any_balanced_pushes_and_pops)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int round = 0; round < 500; round++) {
        int64_t length = g_rand_int_range(random, 1, 1000);
        scoped(store_log) log = store_log_new(WORD_IS_LENGTH, length);
        for (int step = 0; step < 30; step++) {
            assert_true(store_log_add(log, &leaker, ++length));
            int depth = g_rand_int_range(random, 0, 12);
            for (int i = 0; i < depth; i++)
                store_log_add(log, &pusher, ++length);
            /* The log may end while the last pushes are still there. */
            for (int left = depth; left && step < 29;) {
                int popped = g_rand_int_range(random, 1, left + 1);
                store_log_add(log, &popper, length -= popped);
                left -= popped;
            }
        }
        struct store_culprit culprit = store_log_culprit(log, NULL);
        assert_ptr_equal(culprit.frame, &leaker);
        assert_true(culprit.share == 1);
    }
}

TEST(pushes_and_pops_alone_blame_no_line)
{
    scoped(store_log) log = store_log_new(WORD_IS_LENGTH, 10);
    for (int store = 0; store < 101; store++)
        store_log_add(log, store % 2 ? &popper : &pusher, 11 - store % 2);
    assert_null(store_log_culprit(log, NULL).frame);
}

TEST(two_lines_share_the_blame_by_their_items)
{
    int64_t length = 10;
    scoped(store_log) log = store_log_new(WORD_IS_LENGTH, length);
    for (int step = 0; step < 99; step++) {
        store_log_add(log, &other_leaker, length += 1);
        store_log_add(log, &leaker, length += 3);
    }
    struct store_culprit culprit = store_log_culprit(log, NULL);
    assert_ptr_equal(culprit.frame, &leaker);
    assert_true(culprit.share == 0.75);
    assert_true(store_log_culprit(log, &leaker).share == 0.25);
}

TEST(a_first_change_that_others_may_have_made_is_not_counted)
{
    scoped(store_log) log = store_log_new(WORD_IS_LENGTH, 10);
    store_log_add(log, &pusher, 500);
    store_log_add(log, &leaker, 501);
    assert_ptr_equal(store_log_culprit(log, NULL).frame, &leaker);
}

TEST(stores_to_a_reused_address_are_ignored)
{
    scoped(store_log) log = store_log_new(WORD_IS_LENGTH, 100);
    store_log_add(log, &leaker, 101);
    for (int64_t length = 0; length < 300; length++)
        assert_false(store_log_add(log, &pusher, length));
    assert_ptr_equal(store_log_culprit(log, NULL).frame, &leaker);
}

TEST(a_trap_before_each_store_blames_the_same_line_as_a_trap_after_it)
{
    const struct frame *frames[] = {&leaker, &other_leaker, &pusher, &popper};
    for (guint32 seed = 0; seed < 200; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        int64_t length = 1000;
        scoped(store_log) after = store_log_new(WORD_IS_LENGTH, length);
        scoped(store_log) before = store_log_new(WORD_IS_LENGTH, length);
        for (int stores = g_rand_int_range(random, 1, 60); stores > 0; stores--) {
            const struct frame *frame = frames[g_rand_int_range(random, 0, G_N_ELEMENTS(frames))];
            store_log_begin(before, frame, length);
            store_log_add(after, frame, length += frame == &popper ? -1 : 1);
            if (stores == 1 || g_rand_boolean(random))
                store_log_finish(before, length);
        }
        assert_ptr_equal(store_log_culprit(before, NULL).frame, store_log_culprit(after, NULL).frame);
        assert_true(store_log_culprit(before, NULL).share == store_log_culprit(after, NULL).share);
    }
}

RUN_TESTS(cmocka_unit_test(a_trap_before_each_store_blames_the_same_line_as_a_trap_after_it),
          cmocka_unit_test(the_leaking_line_is_found_among_any_balanced_pushes_and_pops),
          cmocka_unit_test(pushes_and_pops_alone_blame_no_line),
          cmocka_unit_test(two_lines_share_the_blame_by_their_items),
          cmocka_unit_test(a_first_change_that_others_may_have_made_is_not_counted),
          cmocka_unit_test(stores_to_a_reused_address_are_ignored))
