/* The verdicts on simulated timelines of known shapes, over many seeds. */
#include "../unit.h"

#include "../simulation.h"
#include "hash.h"

#define SEEDS 40

/* In the next three shapes, `parameter` is the number of steps, or of rises and falls. */
static double stepped(const struct simulation *setup, double when)
{
    return floor(when * setup->parameter + setup->phase) / setup->parameter;
}

static double sawtooth(const struct simulation *setup, double when)
{
    return fmod(when * setup->parameter, 1);
}

static double sawtooth_on_a_slope(const struct simulation *setup, double when)
{
    return when + sawtooth(setup, when) / 2;
}

/* In the next three shapes, `parameter` is the share of the run at which growth ends, or starts. */
static double ramp_then_level(const struct simulation *setup, double when)
{
    return fmin(when / setup->parameter, 1);
}

static double saturating(const struct simulation *setup, double when)
{
    return -expm1(-3 * when / setup->parameter);
}

static double late_leak(const struct simulation *setup, double when)
{
    return fmax(when - setup->parameter, 0) / (1 - setup->parameter);
}

static double load_then_leak(const struct simulation *setup G_GNUC_UNUSED, double when)
{
    return fmin(20 * when, 2) + when;
}

/* Returns a value from -1 to 1, which changes `parameter` times in the run. */
static double noise(const struct simulation *setup, double when)
{
    return (double)(hash_mix(hash_mix(setup->seed, 0), (uint64_t)(when * setup->parameter)) % 2001) / 1000 -
           1;
}

static double noisy_level(const struct simulation *setup, double when)
{
    return 1 + noise(setup, when) / 3;
}

static double noisy_leak(const struct simulation *setup, double when)
{
    return when + (1 + noise(setup, when)) / 20;
}

static double one_burst(const struct simulation *setup, double when)
{
    return when > setup->parameter && when < setup->parameter + 0.03;
}

struct outcome {
    int verdicts[VERDICT_NONE + 1];
    int rates_within_a_fifth;
};

static struct outcome over_seeds(struct simulation setup, double true_bytes_per_second)
{
    struct outcome outcome = {0};
    for (setup.seed = 1; setup.seed <= SEEDS; setup.seed++) {
        struct finding finding = simulate(setup);
        outcome.verdicts[finding.verdict]++;
        outcome.rates_within_a_fifth += finding.verdict == VERDICT_GROWING &&
                                        fabs(finding.bytes_per_second / true_bytes_per_second - 1) <= 0.2;
    }
    return outcome;
}

static const double durations[] = {15, 600, 14 * 86400};
#define DURATIONS_END (durations + G_N_ELEMENTS(durations))

static void assert_grows(shape_function *shape, double parameter, double seconds, double share_of_time)
{
    struct simulation setup = {0, seconds, 200 * MIB, shape, parameter, .block_bytes = 256 << 10};
    struct outcome outcome = over_seeds(setup, setup.bytes / seconds / share_of_time);
    assert_in_range(outcome.verdicts[VERDICT_GROWING], SEEDS * 19 / 20, SEEDS);
    assert_int_equal(outcome.rates_within_a_fifth, outcome.verdicts[VERDICT_GROWING]);
}

static void assert_never_grows(struct simulation setup, int levelled_at_least)
{
    const double sizes[] = {24 * MIB, 200 * MIB};
    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++) {
        setup.bytes = sizes[i];
        setup.block_bytes = (uint64_t)sizes[i] / 512;
        struct outcome outcome = over_seeds(setup, 1);
        assert_int_equal(outcome.verdicts[VERDICT_GROWING], 0);
        assert_in_range(outcome.verdicts[VERDICT_LEVELLED], levelled_at_least, SEEDS);
    }
}

TEST(a_steady_leak_grows_at_its_rate)
{
    for (const double *seconds = durations; seconds < DURATIONS_END; seconds++)
        assert_grows(steady, 0, *seconds, 1);
}

TEST(steps_once_an_epoch_are_growth)
{
    for (const double *seconds = durations; seconds < DURATIONS_END; seconds++) {
        assert_grows(stepped, 3.5, *seconds, 1);
        assert_grows(stepped, 9, *seconds, 1);
    }
}

TEST(a_leak_shows_through_noise_a_sawtooth_and_an_early_load)
{
    assert_grows(noisy_leak, 50, 60, 1);
    assert_grows(sawtooth_on_a_slope, 6.6, 60, 1);
    assert_grows(load_then_leak, 0, 60, 1);
}

TEST(a_leak_that_starts_late_has_its_own_rate)
{
    assert_grows(late_leak, 0.6, 60, 0.4);
    assert_grows(late_leak, 0.99, 14 * 86400, 0.01);
}

TEST(one_or_two_steps_are_not_yet_growth)
{
    assert_never_grows((struct simulation){0, 60, 0, stepped, .parameter = 1}, 0);
    assert_never_grows((struct simulation){0, 60, 0, stepped, .parameter = 2}, 0);
}

TEST(a_sawtooth_never_grows)
{
    const double cycles[] = {1.3, 1.95, 2.5, 4.9, 20.7};
    for (size_t i = 0; i < G_N_ELEMENTS(cycles); i++) {
        for (const double *seconds = durations; seconds < DURATIONS_END; seconds++)
            assert_never_grows((struct simulation){0, *seconds, 0, sawtooth, .parameter = cycles[i]}, 0);
    }
}

TEST(a_warm_up_never_grows_and_levels_off)
{
    for (const double *seconds = durations; seconds < DURATIONS_END; seconds++) {
        assert_never_grows((struct simulation){0, *seconds, 0, ramp_then_level, .parameter = 0.3}, SEEDS);
        assert_never_grows((struct simulation){0, *seconds, 0, ramp_then_level, .parameter = 0.7}, 0);
        assert_never_grows((struct simulation){0, *seconds, 0, saturating, .parameter = 0.3}, SEEDS);
        assert_never_grows((struct simulation){0, *seconds, 0, saturating, .parameter = 0.8}, 0);
    }
}

TEST(noise_about_a_level_never_grows)
{
    for (const double *seconds = durations; seconds < DURATIONS_END; seconds++) {
        assert_never_grows((struct simulation){0, *seconds, 0, noisy_level, .parameter = 12}, 0);
        assert_never_grows((struct simulation){0, *seconds, 0, noisy_level, .parameter = 100}, SEEDS * 3 / 4);
    }
}

TEST(a_cache_is_level_as_soon_as_it_turns_over)
{
    const double turnovers[] = {0.05, 0.3, 0.6, 0.85};
    for (size_t i = 0; i < G_N_ELEMENTS(turnovers); i++) {
        struct simulation setup = {0,
                                   15,
                                   0,
                                   ramp_then_level,
                                   turnovers[i],
                                   .lifetime_share = turnovers[i],
                                   .pre_attach_freed_share = 1};
        assert_never_grows(setup, SEEDS * 9 / 10);
    }
    struct finding finding =
        simulate((struct simulation){1, 60, 99 * MIB, ramp_then_level, 0.1, .lifetime_share = 0.1});
    assert_within(finding.lifetime_seconds * 10, 60, 3);
}

TEST(what_only_replaces_older_memory_is_not_yet_called_growth)
{
    assert_never_grows((struct simulation){0, 15, 0, steady, .pre_attach_freed_share = 1}, 0);
    struct finding finding =
        simulate((struct simulation){1, 15, 99 * MIB, steady, .pre_attach_freed_share = 1});
    assert_int_equal(finding.doubt, DOUBT_REPLACES_OLDER);
    finding = simulate((struct simulation){1, 15, 99 * MIB, steady, .pre_attach_freed_share = 0.2});
    assert_int_equal(finding.verdict, VERDICT_GROWING);
}

TEST(too_little_time_or_too_few_samples_say_how_long_to_watch)
{
    struct finding brief = simulate((struct simulation){1, 2, 200 * MIB, .shape = steady});
    assert_int_equal(brief.verdict, VERDICT_INCONCLUSIVE);
    assert_int_equal(brief.doubt, DOUBT_TOO_SHORT);
    assert_int_equal(brief.watch_seconds, WATCH_SECONDS_MIN);
    int confirmed = 0, advised = 0;
    for (guint32 seed = 1; seed <= SEEDS; seed++) {
        struct finding scarce = simulate((struct simulation){seed, 15, 2.5 * MIB, .shape = steady});
        if (scarce.verdict != VERDICT_INCONCLUSIVE)
            continue;
        assert_int_equal(scarce.doubt, DOUBT_FEW_SAMPLES);
        struct simulation longer = {seed, scarce.watch_seconds, 2.5 * MIB * scarce.watch_seconds / 15,
                                    .shape = steady};
        confirmed += simulate(longer).verdict == VERDICT_GROWING;
        advised++;
    }
    assert_in_range(advised, SEEDS * 3 / 4, SEEDS);
    assert_in_range(confirmed, advised * 3 / 4, advised);
}

TEST(the_stated_error_covers_two_runs_in_three)
{
    int covered = 0, runs = 300;
    for (int seed = 0; seed < runs; seed++) {
        struct finding finding = simulate((struct simulation){seed, 5, 40 * MIB, .shape = steady});
        covered += fabs(finding.bytes - 40 * MIB) <= finding.error_bytes;
    }
    assert_within(covered, 0.68 * runs, 0.08 * runs);
}

TEST(a_burst_is_a_spike_even_weeks_later)
{
    for (const double *seconds = durations; seconds < DURATIONS_END; seconds++) {
        struct finding finding =
            simulate((struct simulation){1, *seconds, 64 * MIB, one_burst, 0.1, .block_bytes = MIB});
        assert_int_equal(finding.verdict, VERDICT_SPIKE);
        assert_int_equal(finding.bytes, 64 * MIB);
    }
}

TEST(a_mapped_file_is_never_a_leak)
{
    struct finding finding =
        simulate((struct simulation){1, 15, 200 * MIB, steady, .kind = KIND_MAPPED_FILE});
    assert_int_equal(finding.verdict, VERDICT_RECLAIMABLE);
}

static enum verdict verdict_on_free_heap(double seconds, double spike_bytes)
{
    struct simulation setup = {1, seconds, 300 * MIB, steady, .kind = KIND_KEPT};
    scoped(snapshot) snapshot = simulate_snapshot(setup);
    scoped(snapshot) other =
        simulate_snapshot((struct simulation){1, seconds, spike_bytes, one_burst, 0.5, .block_bytes = MIB});
    g_array_append_vals(snapshot->timelines, snapshot_timeline(other, 0), 1);
    g_array_ref(snapshot_timeline(other, 0)->series);
    snapshot_classify(snapshot);
    assert_int_equal(snapshot_timeline(snapshot, 0)->key.kind, KIND_KEPT);
    return snapshot_timeline(snapshot, 0)->finding.verdict;
}

TEST(free_heap_that_has_gained_a_few_temporary_blocks_is_not_yet_growing)
{
    assert_int_equal(verdict_on_free_heap(20, 32 * MIB), VERDICT_INCONCLUSIVE);
    assert_int_equal(verdict_on_free_heap(20, 10 * MIB), VERDICT_GROWING);
    assert_int_equal(verdict_on_free_heap(90, 32 * MIB), VERDICT_GROWING);
}

RUN_TESTS(cmocka_unit_test(free_heap_that_has_gained_a_few_temporary_blocks_is_not_yet_growing),
          cmocka_unit_test(a_steady_leak_grows_at_its_rate), cmocka_unit_test(steps_once_an_epoch_are_growth),
          cmocka_unit_test(a_leak_shows_through_noise_a_sawtooth_and_an_early_load),
          cmocka_unit_test(a_leak_that_starts_late_has_its_own_rate),
          cmocka_unit_test(one_or_two_steps_are_not_yet_growth), cmocka_unit_test(a_sawtooth_never_grows),
          cmocka_unit_test(a_warm_up_never_grows_and_levels_off),
          cmocka_unit_test(noise_about_a_level_never_grows),
          cmocka_unit_test(a_cache_is_level_as_soon_as_it_turns_over),
          cmocka_unit_test(what_only_replaces_older_memory_is_not_yet_called_growth),
          cmocka_unit_test(too_little_time_or_too_few_samples_say_how_long_to_watch),
          cmocka_unit_test(the_stated_error_covers_two_runs_in_three),
          cmocka_unit_test(a_burst_is_a_spike_even_weeks_later),
          cmocka_unit_test(a_mapped_file_is_never_a_leak))
