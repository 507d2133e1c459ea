/* The choice of the snapshots to delete when a directory is over its limit. */
#include "../unit.h"

#include "recording/retention.h"

static struct stored *at(const GArray *all, guint index)
{
    return &g_array_index(all, struct stored, index);
}

static uint64_t prune(GArray *all, uint64_t budget)
{
    uint64_t left = retention_prune(all, budget), sum = 0;
    for (guint i = all->len; i > 0; i--) {
        if (at(all, i - 1)->is_dropped)
            g_array_remove_index(all, i - 1);
        else
            sum += at(all, i - 1)->disk_bytes;
    }
    assert_int_equal(left, sum);
    return left;
}

static bool has(const GArray *all, int64_t time_ms)
{
    for (guint i = 0; i < all->len; i++) {
        if (at(all, i)->time_ms == time_ms)
            return true;
    }
    return false;
}

TEST(any_history_fits_and_keeps_its_first_its_highest_and_its_newest)
{
    for (guint32 seed = 0; seed < 40; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        g_autoptr(GArray) all = g_array_new(FALSE, FALSE, sizeof(struct stored));
        uint64_t budget = g_rand_int_range(random, 300, 3000);
        struct stored next = {0}, highest = {.held_bytes = -1};
        for (next.time_ms = 1; next.time_ms <= 500; next.time_ms++) {
            next.disk_bytes = g_rand_int_range(random, 1, 100);
            next.held_bytes = g_rand_int_range(random, 0, 1000);
            next.run += g_rand_int_range(random, 0, 2 + (int)seed * 5) == 0;
            next.oom_kills += g_rand_int_range(random, 0, 50) == 0;
            highest = next.held_bytes > highest.held_bytes ? next : highest;
            g_array_append_val(all, next);
            assert_in_range(prune(all, budget), MIN(budget - 200, next.disk_bytes), budget);
            assert_true(has(all, 1) && has(all, highest.time_ms) && has(all, next.time_ms));
        }
    }
}

TEST(gaps_grow_with_age_and_local_peaks_oom_kills_and_ends_of_runs_stay)
{
    g_autoptr(GArray) all = g_array_new(FALSE, FALSE, sizeof(struct stored));
    const int64_t end = 20000;
    for (int64_t time = 1; time <= end; time++) {
        int64_t spike = time == 333 ? 3000 : time == 7777 ? 3000 : 0;
        g_array_append_vals(
            all, &(struct stored){time, 1, time > 5000, time + spike, .oom_kills = time >= 9999}, 1);
        prune(all, 100);
    }
    assert_true(has(all, 333) && has(all, 7777) && has(all, 5000) && has(all, 5001) && has(all, 9999));
    for (guint i = 1; i < all->len; i++)
        assert_in_range(at(all, i)->time_ms - at(all, i - 1)->time_ms, 1,
                        1 + (end - at(all, i - 1)->time_ms) / 5);
}

TEST(the_first_the_highest_and_the_newest_stay_even_if_they_do_not_fit)
{
    g_autoptr(GArray) all = g_array_new(FALSE, FALSE, sizeof(struct stored));
    assert_int_equal(prune(all, 0), 0);
    for (int64_t time = 1; time <= 1000; time++)
        g_array_append_vals(all, &(struct stored){time, 10, .held_bytes = time == 500}, 1);
    assert_int_equal(prune(all, 0), 30);
}

RUN_TESTS(cmocka_unit_test(any_history_fits_and_keeps_its_first_its_highest_and_its_newest),
          cmocka_unit_test(gaps_grow_with_age_and_local_peaks_oom_kills_and_ends_of_runs_stay),
          cmocka_unit_test(the_first_the_highest_and_the_newest_stay_even_if_they_do_not_fit))
