/* The verdicts on holders over many scans, and the tree of reference paths. */
#include "../unit.h"

#include "profile/holder_growth.h"
#include "scan/path_tree.h"

#define MIB (1LL << 20)
#define INTERVAL_MS 10000

struct outcome {
    enum verdict verdict;
    double mib_per_scan;
};

static struct outcome follow(int64_t (*bytes_at)(int scan), int scans)
{
    scoped(holders) latest = NULL;
    for (int scan = 0; scan < scans; scan++) {
        struct holders *now = holders_new();
        holders_add(now,
                    &(struct holder){"job", "job.kept", HOLD_REFERENCE, "", "", .bytes = bytes_at(scan)});
        holders_track_growth(now, latest, NULL, (int64_t)scan * INTERVAL_MS);
        holders_free(latest);
        latest = now;
    }
    const struct holder *holder = latest->all->pdata[0];
    return (struct outcome){holder->verdict, holder->bytes_per_second * INTERVAL_MS / 1000 / MIB};
}

static int64_t leak(int scan)
{
    return 5000 * MIB + 2 * MIB * scan;
}

static int64_t leak_from_nothing(int scan)
{
    return 1 + 2 * MIB * scan;
}

static int64_t late_leak(int scan)
{
    return 50 * MIB + 2 * MIB * MAX(scan - 3000, 0);
}

static int64_t filled_cache(int scan)
{
    return MIB + 8 * MIB * MIN(scan, 2) + 9999LL * (scan % 3);
}

static int64_t cleared_each_epoch(int scan)
{
    return 56 + 8 * MIB * (scan % 10);
}

static int64_t one_step(int scan)
{
    return MIB + 8 * MIB * (scan >= 4);
}

TEST(a_leak_grows_at_its_rate_however_large_or_late)
{
    for (int scans = 2; scans < 2000; scans = scans * 3 / 2) {
        assert_float_equal(follow(leak, scans).mib_per_scan, 2, 0.02);
        assert_float_equal(follow(leak_from_nothing, scans).mib_per_scan, 2, 0.02);
    }
    struct outcome late = follow(late_leak, 3500);
    assert_int_equal(late.verdict, VERDICT_GROWING);
    assert_float_equal(late.mib_per_scan, 2, 0.2);
}

TEST(what_has_stopped_or_swings_does_not_grow)
{
    for (int scans = 5; scans < 100; scans++)
        assert_int_equal(follow(filled_cache, scans).verdict, VERDICT_LEVELLED);
    for (int scans = 11; scans < 100; scans++)
        assert_int_not_equal(follow(cleared_each_epoch, scans).verdict, VERDICT_GROWING);
    assert_int_equal(follow(one_step, 5).verdict, VERDICT_INCONCLUSIVE);
    assert_int_equal(follow(leak, 1).verdict, VERDICT_NONE);
}

static const char *const names[] = {"left", "right"}, *const list = "list", *const node = "Node";

TEST(any_tree_of_a_few_types_has_few_paths_and_each_ends_in_its_type)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(7);
    struct path_tree *paths = path_tree_new();
    uint32_t root = path_tree_add_root(paths, (struct root){.label = "[module job]"}, true);
    for (int descent = 0; descent < 200; descent++) {
        uint32_t path = root;
        for (int depth = 0; depth < 1000; depth++) {
            const char *type = g_rand_int_range(random, 0, 4) ? node : list;
            if (path_tree_step(paths, path)->label != list)
                path = path_tree_extend(paths, path, STEP_NAME, names[g_rand_boolean(random)]);
            path = path_tree_extend(paths, path, STEP_TYPE, type);
            assert_ptr_equal(path_tree_step(paths, path)->label, type);
            assert_true(path_tree_is_prefix(paths, path_tree_step(paths, path)->holder, path));
        }
    }
    assert_int_equal(path_tree_cut_count(paths), 0);
    assert_in_range(path_tree_end(paths), 10, 10000);
    path_tree_free(paths);
}

RUN_TESTS(cmocka_unit_test(a_leak_grows_at_its_rate_however_large_or_late),
          cmocka_unit_test(what_has_stopped_or_swings_does_not_grow),
          cmocka_unit_test(any_tree_of_a_few_types_has_few_paths_and_each_ends_in_its_type))
