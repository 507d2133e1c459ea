/* Which series of exact sizes count as still rising. */
#include "../unit.h"

#include <math.h>

#include "profile/trend.h"

#define ROUNDS 2000
#define STEP_MS 1500

static GArray *series_of(const double *values, int count)
{
    GArray *series = series_new(0, llround(values[0]));
    for (int i = 1; i < count; i++)
        series_append(series, (struct point){(int64_t)i * STEP_MS, 0, llround(values[i]), 0});
    return series;
}

static double trend_of(const double *values, int count)
{
    g_autoptr(GArray) series = series_of(values, count);
    return trend_per_second(series);
}

TEST(a_steady_rise_is_found_at_its_rate_despite_one_jump_or_one_missed_reading)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int round = 0; round < ROUNDS; round++) {
        int count = g_rand_int_range(random, 7, 48), odd = g_rand_int_range(random, 1, count - 1);
        double values[48], step = g_rand_double_range(random, 1e3, 1e7);
        values[0] = g_rand_double_range(random, step, 1e9);
        for (int i = 1; i < count; i++)
            values[i] = values[i - 1] +
                        step * (i == odd && round % 3 == 1 ? 50 : g_rand_double_range(random, 0.8, 1.2));
        values[odd] *= round % 3 != 2;
        assert_true(fabs(trend_of(values, count) * STEP_MS / 1000 / step - 1) < 0.2);
    }
}

TEST(a_cache_that_has_filled_and_a_list_that_is_cleared_do_not_rise)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    for (int round = 0; round < ROUNDS; round++) {
        int count = g_rand_int_range(random, 10, 48), full = g_rand_int_range(random, 1, count * 7 / 10);
        int period = g_rand_int_range(random, 2, count / 2), phase = g_rand_int_range(random, 0, period);
        double filled[48], cleared[48];
        for (int i = 0; i < count; i++) {
            filled[i] = 1e6 * MIN(i, full);
            cleared[i] = 1e6 * ((i + phase) % period);
        }
        assert_true(trend_of(filled, count) == 0);
        assert_true(trend_of(cleared, count) == 0);
    }
}

TEST(random_sizes_almost_never_rise)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(3);
    int rises = 0;
    for (int round = 0; round < ROUNDS; round++) {
        double values[10];
        for (int i = 0; i < 10; i++)
            values[i] = g_rand_double_range(random, 0, 1e7);
        rises += trend_of(values, 10) > 0;
    }
    assert_in_range(rises, 0, ROUNDS / 500);
}

TEST(growth_that_begins_late_or_comes_in_steps_is_found)
{
    assert_true(fabs(trend_of((double[]){9e3, 9e3, 9e3, 9e3, 9e3, 12e3, 15e3, 18e3, 21e3}, 9) - 2e3) < 600);
    assert_true(trend_of((double[]){0, 0, 1e6, 1e6, 1e6, 2e6, 2e6, 2e6, 3e6, 3e6}, 10) > 0);
}

RUN_TESTS(cmocka_unit_test(a_steady_rise_is_found_at_its_rate_despite_one_jump_or_one_missed_reading),
          cmocka_unit_test(a_cache_that_has_filled_and_a_list_that_is_cleared_do_not_rise),
          cmocka_unit_test(random_sizes_almost_never_rise),
          cmocka_unit_test(growth_that_begins_late_or_comes_in_steps_is_found))
