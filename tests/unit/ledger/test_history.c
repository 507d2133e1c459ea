/* Timelines of each line's memory, differences between snapshots, and cache turnover. */
#include "../unit.h"

#include "../simulation.h"
#include "ledger/cache_turnover.h"
#include "profile/difference.h"

#define SECOND_NS 1000000000ULL

TEST(a_series_stays_small_for_years_and_keeps_its_extremes_and_its_mean)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autoptr(GArray) series = series_new(0, 0);
    int64_t now_ms = 0, lowest = 0, highest = 0;
    double area = 0;
    while (now_ms < 3650LL * 86400 * 1000) {
        int64_t length_ms = MAX(HISTORY_TICK_MS, now_ms / 2000), mean = g_rand_int_range(random, 0, 1 << 30);
        struct point point = {now_ms += length_ms, mean - g_rand_int_range(random, 0, 1 << 30), mean,
                              mean + g_rand_int_range(random, 0, 1 << 30)};
        series_append(series, point);
        lowest = MIN(lowest, point.low);
        highest = MAX(highest, point.high);
        area += (double)mean * (double)length_ms;
        assert_in_range(series->len, 2, SERIES_POINTS_MAX);
    }
    struct point whole = series_over(series, 0, now_ms);
    assert_int_equal(whole.low, lowest);
    assert_int_equal(whole.high, highest);
    assert_within(whole.mean, llround(area / (double)now_ms), 100);
    assert_in_range(now_ms - series_last(series)[-3].end_ms, 0, now_ms / 500);
}

struct fixture {
    struct ledger *ledger;
    struct history *history;
    struct ledger_owner *owner;
    uint64_t now_ns;
};

static void advance(struct fixture *fixture, double seconds)
{
    for (int tick = 0; tick < seconds * 1000 / HISTORY_TICK_MS; tick++)
        history_tick(fixture->history, fixture->now_ns += HISTORY_TICK_MS * 1000000ULL);
}

static struct snapshot *classified(const struct fixture *fixture)
{
    scoped(live_allocs) none = live_allocs_new(fixture->ledger);
    return take_snapshot(fixture->ledger, none, (double)fixture->now_ns / SECOND_NS);
}

static struct fixture fixture_of(struct ledger *ledger)
{
    return (struct fixture){ledger, ledger_history(ledger), ledger_register(ledger, ""), 0};
}

static struct amount mebibytes(uint64_t count)
{
    return (struct amount){.bytes = count * MIB};
}

TEST(spikes_between_two_ticks_are_measured_and_counted)
{
    scoped(ledger) ledger = ledger_new();
    struct fixture fixture = fixture_of(ledger);
    struct account *account = ledger_account(fixture.owner, &simulated_stack, KIND_MALLOC);
    ledger_allocate(ledger, account, mebibytes(10));
    for (int turn = 0; turn < 21; turn++) {
        uint64_t halves = turn % 3 ? 1 : 64;
        ledger_allocate(ledger, account, mebibytes(halves));
        ledger_allocate(ledger, account, mebibytes(halves));
        ledger_release(ledger, account, mebibytes(halves));
        ledger_release(ledger, account, mebibytes(halves));
        advance(&fixture, 1);
    }
    scoped(snapshot) snapshot = classified(&fixture);
    const struct timeline *timeline = snapshot_timeline(snapshot, 0);
    assert_int_equal(timeline->finding.verdict, VERDICT_SPIKE);
    assert_int_equal(timeline->finding.bytes, 128 * MIB);
    assert_int_equal(timeline->stats.spikes, 7);
    assert_int_equal(snapshot_entry(snapshot, 0)->extras[EXTRA_HIGHEST_BYTES], 138 * MIB);
    ledger_start_interval(ledger);
    scoped(snapshot) next = classified(&fixture);
    assert_int_equal(snapshot_entry(next, 0)->extras[EXTRA_HIGHEST_BYTES], 10 * MIB);
}

TEST(a_spike_that_rises_in_steps_with_dips_counts_once)
{
    scoped(ledger) ledger = ledger_new();
    struct fixture fixture = {ledger, ledger_history(ledger), .owner = ledger_register(ledger, "job")};
    struct account *account = ledger_account(fixture.owner, NULL, KIND_MALLOC);
    for (int turn = 0; turn < 5; turn++) {
        for (int step = 0; step < 8; step++) {
            ledger_allocate(ledger, account, mebibytes(80));
            ledger_release(ledger, account, mebibytes(40));
        }
        for (int step = 0; step < 8; step++)
            ledger_release(ledger, account, mebibytes(40));
        advance(&fixture, 4);
    }
    scoped(snapshot) snapshot = classified(&fixture);
    assert_int_equal(snapshot_timeline(snapshot, 0)->stats.spikes, 5);
}

TEST(pages_count_from_their_faults_however_late_the_page_poll)
{
    scoped(ledger) ledger = ledger_new();
    struct fixture fixture = fixture_of(ledger);
    struct account *account = ledger_account(fixture.owner, &simulated_stack, KIND_COPY_ON_WRITE);
    advance(&fixture, 20);
    for (uint64_t page = 1; page < 200; page++)
        ledger_allocate(ledger, account, (struct amount){MIB, .since_ns = page * SECOND_NS / 10});
    advance(&fixture, 0.25);
    scoped(snapshot) snapshot = classified(&fixture);
    assert_int_equal(snapshot_timeline(snapshot, 0)->finding.verdict, VERDICT_GROWING);
    assert_within(snapshot_timeline(snapshot, 0)->finding.bytes_per_second, 10 * MIB, MIB / 2);
}

static void leak(struct fixture *fixture, struct account *account, int seconds)
{
    for (int second = 0; second < seconds; second++) {
        ledger_allocate(fixture->ledger, account, mebibytes(3));
        advance(fixture, 1);
    }
}

TEST(a_revision_is_spread_over_the_time_in_which_the_memory_grew)
{
    scoped(ledger) ledger = ledger_new();
    struct fixture fixture = fixture_of(ledger);
    struct account *account = ledger_account(fixture.owner, &simulated_stack, KIND_MALLOC);
    leak(&fixture, account, 30);
    uint64_t since_ns = fixture.now_ns;
    advance(&fixture, 100);
    history_start_revision(ledger_history(ledger));
    ledger_transfer_in(ledger, account, (struct amount){300 * MIB, .is_replaced = true});
    history_end_revision(ledger_history(ledger), since_ns);
    scoped(snapshot) snapshot = classified(&fixture);
    assert_int_equal(snapshot_timeline(snapshot, 0)->finding.verdict, VERDICT_GROWING);
    assert_within(snapshot_timeline(snapshot, 0)->finding.bytes_per_second, 3 * MIB, MIB / 4);
}

TEST(past_the_limit_the_largest_lines_are_followed_and_the_rest_counted)
{
    scoped(ledger) ledger = ledger_new();
    struct fixture fixture = fixture_of(ledger);
    scoped(stack_table) stacks = stack_table_new(3 * LINE_TIMELINES_MAX);
    for (int line = 0; line < 2 * LINE_TIMELINES_MAX; line++) {
        const struct frame *frame =
            stack_table_frame(stacks, (struct frame){"f", "g.py", "g.py", line, .in_library = false});
        ledger_allocate(ledger,
                        ledger_account(fixture.owner, stack_table_push(stacks, NULL, frame), KIND_MALLOC),
                        mebibytes(2));
    }
    advance(&fixture, 5);
    leak(&fixture, ledger_account(fixture.owner, &simulated_stack, KIND_MALLOC), 20);
    scoped(snapshot) snapshot = classified(&fixture);
    assert_ptr_equal(snapshot_timeline(snapshot, 0)->key.frame, &simulated_frame);
    assert_int_equal(snapshot_timeline(snapshot, 0)->finding.verdict, VERDICT_GROWING);
    assert_int_equal(snapshot->timelines->len, TIMELINES_MAX);
    assert_int_equal(snapshot->unclassified_lines, 2 * LINE_TIMELINES_MAX + 1 - TIMELINES_MAX);
}

static struct snapshot *labelled(struct fixture *fixture, const char *label)
{
    struct snapshot *snapshot = classified(fixture);
    for (guint i = 0; i < snapshot->entries->len; i++)
        snapshot_entry(snapshot, i)->process = label;
    return snapshot;
}

TEST(a_difference_follows_a_process_whose_label_changed_and_counts_what_shrank)
{
    scoped(ledger) ledger = ledger_new();
    struct fixture fixture = fixture_of(ledger);
    struct account *growing = ledger_account(fixture.owner, &simulated_stack, KIND_MALLOC);
    struct account *shrinking = ledger_account(fixture.owner, &simulated_stack, KIND_OTHER_PAGES);
    ledger_allocate(ledger, shrinking, mebibytes(7));
    leak(&fixture, growing, 10);
    scoped(snapshot) base = labelled(&fixture, NULL);
    ledger_release(ledger, shrinking, mebibytes(5));
    leak(&fixture, growing, 20);
    scoped(snapshot) snapshot = labelled(&fixture, "[process train.py, pid 1]");
    snapshot_subtract(snapshot, base);
    assert_int_equal(snapshot->totals.bytes[VIEW_LIVE], 60 * MIB);
    assert_int_equal(snapshot->totals.bytes[VIEW_ALLOC], 60 * MIB);
    assert_int_equal(snapshot->shrunk_bytes, 5 * MIB);
    assert_int_equal(snapshot_timeline(snapshot, 0)->finding.bytes, 60 * MIB);
    assert_within(snapshot_timeline(snapshot, 0)->finding.bytes_per_second, 3 * MIB, MIB / 4);
    assert_int_equal(snapshot_timeline(snapshot, 1)->finding.verdict, VERDICT_NONE);
}

TEST(size_classes_are_in_order_and_narrow)
{
    uint32_t last = 0;
    for (uint64_t bytes = 1 << CLASSED_BITS_MIN; bytes < 1ULL << CLASSED_BITS_MAX; bytes += bytes / 100) {
        assert_in_range(size_class(bytes), last, last + 1);
        assert_true(size_class(bytes + bytes / 30) > size_class(bytes));
        last = size_class(bytes);
    }
    assert_int_equal(last, SIZE_CLASSES - 1);
    assert_int_equal(size_class((1 << CLASSED_BITS_MIN) - 1), SIZE_CLASSES);
}

TEST(blocks_replace_older_ones_to_the_extent_that_their_size_class_did_not_grow)
{
    struct size_counts counts = {0};
    const uint64_t size = (256 << 10) - 100;
    size_counts_add(&counts, size, 100 * size);
    assert_float_equal(replacing_share(&counts, size), 1, 1e-6);
    counts.gained[size_class(256 << 10)] = 75;
    assert_float_equal(replacing_share(&counts, size), 0.25, 1e-6);
    size_counts_add(&counts, 100, MIB);
    assert_float_equal(replacing_share(&counts, 100), 0, 1e-6);
}

RUN_TESTS(cmocka_unit_test(a_series_stays_small_for_years_and_keeps_its_extremes_and_its_mean),
          cmocka_unit_test(spikes_between_two_ticks_are_measured_and_counted),
          cmocka_unit_test(a_spike_that_rises_in_steps_with_dips_counts_once),
          cmocka_unit_test(pages_count_from_their_faults_however_late_the_page_poll),
          cmocka_unit_test(a_revision_is_spread_over_the_time_in_which_the_memory_grew),
          cmocka_unit_test(past_the_limit_the_largest_lines_are_followed_and_the_rest_counted),
          cmocka_unit_test(a_difference_follows_a_process_whose_label_changed_and_counts_what_shrank),
          cmocka_unit_test(size_classes_are_in_order_and_narrow),
          cmocka_unit_test(blocks_replace_older_ones_to_the_extent_that_their_size_class_did_not_grow))
