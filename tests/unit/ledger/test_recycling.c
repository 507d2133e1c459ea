/* What keeps memory bounded in a long run: garbage collection of stacks, and downsampling of blocks. */
#include "../unit.h"

#include <math.h>
#include <string.h>

#include "base/units.h"
#include "events.h"
#include "ledger/block_downsample.h"
#include "profile/lines.h"

#define TABLE_CAPACITY 12000
#define NEW_STACKS_PER_ROUND 1500

static const struct stack *stack_named(struct stack_table *table, int caller, int line)
{
    const struct frame *outer = stack_table_label(table, short_text("%d", caller).text);
    const struct frame *inner = stack_table_frame(table, (struct frame){"f", "/a.py", "a.py", .line = line});
    const struct stack *stack = stack_table_push(table, stack_table_push(table, NULL, outer), inner);
    assert_non_null(stack);
    return stack;
}

/* Line 1 allocates under a new caller each time. Line 2 keeps a block. Every other line is used only once. */
TEST(endless_stacks_fit_and_no_byte_is_lost_or_leaves_a_busy_line)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    scoped(stack_table) table = stack_table_new(TABLE_CAPACITY);
    scoped(ledger) ledger = ledger_new();
    struct ledger_owner *owner = ledger_register(ledger, "job");
    scoped(live_allocs) blocks = live_allocs_new(ledger);
    const struct stack *rare = stack_table_push(table, NULL, stack_table_label(table, "rare"));
    live_allocs_resize(
        blocks, live_allocs_add(blocks, 1, 1, ledger_account(owner, stack_named(table, -1, 2), KIND_MALLOC)),
        777);
    struct live_alloc *empty =
        live_allocs_add(blocks, 2, 1, ledger_account(owner, stack_named(table, -2, 2), KIND_MALLOC));
    uint64_t allocated = 777 + 3, busy = 0;
    for (int turn = 1; turn <= 30 * NEW_STACKS_PER_ROUND; turn++) {
        uint64_t bytes = g_rand_int_range(random, 1, 100000);
        int line = turn % 2 ? 1 : turn + 2;
        live_allocs_resize(
            blocks,
            live_allocs_add(blocks, 3, turn,
                            ledger_account(owner, stack_named(table, turn, line), KIND_MALLOC)),
            bytes);
        live_allocs_drop(blocks, 3);
        allocated += bytes;
        busy += line == 1 ? bytes : 0;
        if (turn % NEW_STACKS_PER_ROUND)
            continue;
        scoped(marks) marks = marks_new();
        mark_stack(marks, rare);
        live_allocs_mark(blocks, marks);
        ledger_gc(ledger, table, rare, marks);
        stack_table_sweep(table, marks);
    }
    live_allocs_resize(blocks, empty, 3);

    scoped(snapshot) snapshot = snapshot_new();
    ledger_export(ledger, snapshot, true);
    snapshot_add_up(snapshot);
    assert_int_equal(snapshot->totals.bytes[VIEW_ALLOC], allocated);
    assert_int_equal(snapshot->totals.bytes[VIEW_PEAK], ledger_total(ledger, VIEW_PEAK));
    assert_in_range(snapshot->entries->len, IDLE_STACKS_MAX,
                    IDLE_STACKS_MAX + IDLE_LINES_MAX + NEW_STACKS_PER_ROUND + 5);
    g_autoptr(GPtrArray) lines = snapshot_lines(snapshot);
    uint64_t on_line[3][VIEWS] = {0};
    for (guint i = 0; i < lines->len; i++) {
        const struct line *line = lines->pdata[i];
        if (line->key.frame->line < 3)
            memcpy(on_line[line->key.frame->line], line->bytes, sizeof(line->bytes));
    }
    assert_int_equal(on_line[1][VIEW_ALLOC], busy);
    assert_int_equal(on_line[2][VIEW_LIVE], 780);
}

TEST(downsampling_has_no_bias_and_its_stated_error)
{
    enum {
        INTERVAL = 1000,
        TRIALS = 200,
        BLOCKS = 500,
        LEVELS = 4
    };
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    static const struct frame frame;
    static const struct stack stack = {NULL, &frame};
    double sum = 0, squares = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        scoped(ledger) ledger = ledger_new();
        scoped(live_allocs) blocks = live_allocs_new(ledger);
        struct account *account = ledger_account(ledger_register(ledger, "job"), &stack, KIND_MALLOC);
        for (uint64_t i = 0; i < BLOCKS; i++) {
            struct live_alloc *block = live_allocs_add(blocks, 16 * i, g_rand_int(random), account);
            block->unit_bytes = (uint64_t)INTERVAL * g_rand_int_range(random, 1, 2 << LEVELS);
            live_allocs_resize(blocks, block, block->unit_bytes);
        }
        double truth = (double)ledger_held(ledger);
        for (uint32_t level = 1; level <= LEVELS; level++)
            blocks_downsample(blocks, INTERVAL, level);
        assert_in_range(live_allocs_count(blocks), BLOCKS / 2, BLOCKS * 4 / 5);
        scoped(snapshot) snapshot = snapshot_new();
        ledger_export(ledger, snapshot, true);
        double score = ((double)ledger_held(ledger) - truth) /
                       (1024 * sqrt((double)snapshot_entry(snapshot, 0)->extras[EXTRA_VARIANCE_KIB2]));
        sum += score;
        squares += score * score;
    }
    assert_true(fabs(sum / TRIALS) < 3 / sqrt(TRIALS));
    assert_true(fabs(squares / TRIALS - 1) < 0.3);
}

TEST(a_block_is_halved_once_for_each_level_that_it_is_too_small_for)
{
    assert_int_equal(downsampling_halvings(1, 100, 0), 0);
    assert_int_equal(downsampling_halvings(199, 100, 3), 3);
    assert_int_equal(downsampling_halvings(200, 100, 3), 2);
    assert_int_equal(downsampling_halvings(799, 100, 3), 1);
    assert_int_equal(downsampling_halvings(800, 100, 3), 0);
    assert_int_equal(downsampling_halvings(1, 1U << 30, DOWNSAMPLING_MAX), DOWNSAMPLING_MAX);
}

TEST(image_numbers_of_different_slots_differ_after_the_count_wraps)
{
    for (uint32_t count = 0; count < 4; count++) {
        assert_int_equal(image_number(count << 30, 5) % PROCESS_SLOTS, 5);
        assert_int_not_equal(image_number(count << 30, 5), image_number((count << 30) + 1, 5));
    }
}

RUN_TESTS(cmocka_unit_test(endless_stacks_fit_and_no_byte_is_lost_or_leaves_a_busy_line),
          cmocka_unit_test(downsampling_has_no_bias_and_its_stated_error),
          cmocka_unit_test(a_block_is_halved_once_for_each_level_that_it_is_too_small_for),
          cmocka_unit_test(image_numbers_of_different_slots_differ_after_the_count_wraps))
