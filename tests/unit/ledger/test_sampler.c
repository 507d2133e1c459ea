/* The sampler that BPF and the shim share gives unbiased estimates. */
#include "../unit.h"

#include <glib.h>

#include "ledger/weight.h"
#include "sampler.h"

#define SEEDS 200
#define INTERVAL (512U << 10)

/* Allocates the sizes in turn, `rounds` times, and checks each size's mean estimate on its own. */
static void assert_unbiased(uint32_t interval, const uint64_t *sizes, size_t count, uint64_t rounds)
{
    g_autofree uint64_t *estimates = g_new0(uint64_t, count);
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct sampler sampler;
        sampler_start(&sampler, seed, interval);
        for (uint64_t round = 0; round < rounds; round++) {
            for (size_t i = 0; i < count; i++)
                estimates[i] +=
                    sampler_takes(&sampler, sizes[i], interval) ? sample_weight(sizes[i], interval) : 0;
        }
    }
    for (size_t i = 0; i < count; i++) {
        uint64_t truth = sizes[i] * rounds;
        print_message("%lu-byte blocks: mean estimate off by %+.2f%%\n", sizes[i],
                      100.0 * ((double)estimates[i] / SEEDS / (double)truth - 1));
        assert_within(estimates[i] / SEEDS, truth, truth / 50);
    }
}

TEST(mean_estimate_is_within_two_percent)
{
    assert_unbiased(INTERVAL, (uint64_t[]){1000}, 1, 100000);
}

TEST(a_small_block_beside_a_large_one_gets_its_share)
{
    assert_unbiased(INTERVAL, (uint64_t[]){4096, INTERVAL - 4096, 100000, INTERVAL, 3 * INTERVAL}, 5, 20000);
}

TEST(short_intervals_are_unbiased_too)
{
    assert_unbiased(64, (uint64_t[]){1, 24, 63}, 3, 10000);
}

TEST(a_threads_first_block_has_the_usual_chance)
{
    const uint64_t threads = 100000, size = INTERVAL / 4;
    uint64_t estimate = 0;
    for (uint64_t seed = 0; seed < threads; seed++) {
        struct sampler sampler;
        sampler_start(&sampler, seed, INTERVAL);
        estimate += sampler_takes(&sampler, size, INTERVAL) ? sample_weight(size, INTERVAL) : 0;
    }
    assert_within(estimate / threads, size, size / 50);
}

TEST(an_interval_of_one_takes_every_block_at_its_size)
{
    struct sampler sampler;
    sampler_start(&sampler, 1, 1);
    for (uint64_t size = 1; size < 1000; size++) {
        assert_true(sampler_takes(&sampler, size, 1));
        assert_int_equal(sample_weight(size, 1), size);
    }
    assert_false(sampler_takes(&sampler, 0, 1));
}

TEST(the_integer_logarithm_agrees_with_libm)
{
    for (uint64_t x = 1; x <= UINT32_MAX; x += x / 97 + 1)
        assert_true(fabs(ldexp((double)sampler_minus_log(x), -24) + log(ldexp((double)x, -32))) < 1e-6);
    assert_true(sampler_minus_log(1) < UINT64_MAX / SAMPLE_INTERVAL_MAX);
}

RUN_TESTS(cmocka_unit_test(mean_estimate_is_within_two_percent),
          cmocka_unit_test(a_small_block_beside_a_large_one_gets_its_share),
          cmocka_unit_test(short_intervals_are_unbiased_too),
          cmocka_unit_test(a_threads_first_block_has_the_usual_chance),
          cmocka_unit_test(an_interval_of_one_takes_every_block_at_its_size),
          cmocka_unit_test(the_integer_logarithm_agrees_with_libm))
