/* The ledger's totals in each view, and its tables of live blocks and pools. */
#include "../unit.h"

#include <string.h>

#include "ledger/live_allocs.h"
#include "pymalloc.h"
#include "python/pools.h"

enum {
    ACCOUNTS = 7,
    ADDRESSES = 20
};

static const struct frame frame;
static const struct stack stacks[ACCOUNTS] = {[0 ... ACCOUNTS - 1] = {NULL, &frame}};

static struct snapshot *exported(struct ledger *ledger)
{
    struct snapshot *snapshot = snapshot_new();
    ledger_export(ledger, snapshot, true);
    return snapshot;
}

/* A simple model of the ledger, which copies everything at each new peak. */
struct model {
    uint64_t bytes[VIEWS][ACCOUNTS], totals[VIEWS];
    struct {
        int account;
        uint64_t bytes;
    } held[ADDRESSES];
};

static void model_set(struct model *model, int address, int account, uint64_t bytes)
{
    model->bytes[VIEW_LIVE][model->held[address].account] -= model->held[address].bytes;
    model->totals[VIEW_LIVE] += bytes - model->held[address].bytes;
    model->held[address].account = account;
    model->held[address].bytes = bytes;
    model->bytes[VIEW_LIVE][account] += bytes;
    model->bytes[VIEW_ALLOC][account] += bytes;
    model->totals[VIEW_ALLOC] += bytes;
    if (model->totals[VIEW_LIVE] > model->totals[VIEW_PEAK]) {
        model->totals[VIEW_PEAK] = model->totals[VIEW_LIVE];
        memcpy(model->bytes[VIEW_PEAK], model->bytes[VIEW_LIVE], sizeof(model->bytes[VIEW_PEAK]));
    }
}

static void assert_agrees(struct ledger *ledger, const struct model *model)
{
    scoped(snapshot) snapshot = exported(ledger);
    for (enum view view = 0; view < VIEWS; view++) {
        uint64_t sum = 0;
        for (guint i = 0; i < snapshot->entries->len; i++) {
            const struct entry *entry = snapshot_entry(snapshot, i);
            assert_int_equal(entry->bytes[view], model->bytes[view][entry->stack - stacks]);
            sum += entry->bytes[view];
        }
        assert_int_equal(sum, model->totals[view]);
        assert_int_equal(ledger_total(ledger, view), sum);
    }
}

TEST(every_view_agrees_with_a_plain_model)
{
    for (guint32 seed = 0; seed < 50; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        scoped(ledger) ledger = ledger_new();
        scoped(live_allocs) allocs = live_allocs_new(ledger);
        struct model model = {0};
        for (uint64_t now = 1; now < 500; now++) {
            int address = g_rand_int_range(random, 0, ADDRESSES),
                account = g_rand_int_range(random, 0, ACCOUNTS);
            uint64_t bytes = g_rand_boolean(random) ? g_rand_int_range(random, 1, 1000) : 0;
            struct account *owner =
                ledger_account(ledger_register(ledger, "one"), &stacks[account], KIND_MALLOC);
            if (bytes)
                live_allocs_resize(allocs, live_allocs_add(allocs, address, now, owner), bytes);
            else
                live_allocs_drop(allocs, address);
            model_set(&model, address, account, bytes);
            if (!g_rand_int_range(random, 0, 50)) {
                ledger_note_failure(ledger);
                model.totals[VIEW_FAILURE] = model.totals[VIEW_LIVE];
                memcpy(model.bytes[VIEW_FAILURE], model.bytes[VIEW_LIVE], sizeof(model.bytes[VIEW_LIVE]));
            }
            assert_agrees(ledger, &model);
        }
    }
}

static uint64_t bytes_under(struct ledger *ledger, const char *label, enum view view)
{
    scoped(snapshot) snapshot = exported(ledger);
    uint64_t sum = 0;
    for (guint i = 0; i < snapshot->entries->len; i++) {
        const struct entry *entry = snapshot_entry(snapshot, i);
        sum += g_str_equal(entry->process, label) ? entry->bytes[view] : 0;
    }
    return sum;
}

static void run_process(struct ledger *ledger, const char *successor, uint64_t bytes)
{
    struct ledger_owner *owner = ledger_register(ledger, "running");
    ledger_allocate(ledger, ledger_account(owner, stacks, KIND_MALLOC), (struct amount){.bytes = bytes});
    ledger_release(ledger, ledger_account(owner, stacks, KIND_MALLOC), (struct amount){.bytes = bytes});
    ledger_retire(ledger, owner, successor);
}

TEST(a_successor_has_all_that_was_allocated_and_only_the_highest_peak)
{
    scoped(ledger) ledger = ledger_new();
    run_process(ledger, "ended", 10);
    run_process(ledger, "ended", 500);
    run_process(ledger, "ended", 20);
    assert_int_equal(bytes_under(ledger, "ended", VIEW_LIVE), 0);
    assert_int_equal(bytes_under(ledger, "ended", VIEW_ALLOC), 530);
    assert_int_equal(bytes_under(ledger, "ended", VIEW_PEAK), 500);
    assert_int_equal(bytes_under(ledger, "running", VIEW_ALLOC), 0);
}

TEST(endless_new_names_share_the_last_successor)
{
    scoped(ledger) ledger = ledger_new();
    for (int i = 0; i < 1000; i++) {
        g_autofree char *name = g_strdup_printf("ended %d", i);
        run_process(ledger, name, 1);
    }
    scoped(snapshot) snapshot = exported(ledger);
    assert_int_equal(snapshot->entries->len, 256 + 1);
    assert_int_equal(bytes_under(ledger, "[other processes, ended]", VIEW_ALLOC), 1000 - 256);
}

TEST(what_an_allocator_keeps_is_live_but_neither_held_nor_a_peak)
{
    scoped(ledger) ledger = ledger_new();
    struct ledger_owner *owner = ledger_register(ledger, "one");
    ledger_allocate(ledger, ledger_account(owner, NULL, KIND_KEPT), (struct amount){.bytes = 700});
    ledger_allocate(ledger, ledger_account(owner, stacks, KIND_MALLOC), (struct amount){.bytes = 30});
    assert_int_equal(bytes_under(ledger, "one", VIEW_LIVE), 730);
    assert_int_equal(ledger_held(ledger), 30);
    assert_int_equal(bytes_under(ledger, "one", VIEW_ALLOC), 30);
    assert_int_equal(bytes_under(ledger, "one", VIEW_PEAK), 30);
}

TEST(a_block_is_not_mistaken_for_an_earlier_one_at_its_address)
{
    scoped(ledger) ledger = ledger_new();
    scoped(live_allocs) allocs = live_allocs_new(ledger);
    struct live_alloc *block = live_allocs_add(
        allocs, 0x1000, 2, ledger_account(ledger_register(ledger, "one"), stacks, KIND_MALLOC));
    assert_null(live_allocs_find(allocs, 0x1000, 1));
    assert_ptr_equal(live_allocs_find(allocs, 0x1000, 2), block);
}

TEST(a_resync_releases_only_what_the_kernel_no_longer_lists)
{
    scoped(ledger) ledger = ledger_new();
    scoped(live_allocs) allocs = live_allocs_new(ledger);
    for (uint64_t address = 1; address <= 4; address++) {
        struct live_alloc *block = live_allocs_add(
            allocs, address, 1, ledger_account(ledger_register(ledger, "one"), stacks, KIND_MALLOC));
        live_allocs_resize(allocs, block, 100 * address);
        block->confirmed = address % 2;
    }
    live_allocs_drop_unconfirmed(allocs);
    assert_int_equal(ledger_total(ledger, VIEW_LIVE), 100 + 300);
    live_allocs_drop_unconfirmed(allocs);
    assert_int_equal(ledger_total(ledger, VIEW_LIVE), 0);
}

static void add_pools(struct ledger *ledger, struct live_allocs *pools, uint64_t first, uint64_t count)
{
    struct account *account = ledger_account(ledger_register(ledger, "one"), stacks, KIND_POOLED_OBJECTS);
    for (uint64_t i = 0; i < count; i++)
        live_allocs_resize(pools, live_allocs_add(pools, first + i * USUAL_POOL_BYTES, 1, account), 1000);
}

TEST(downsampling_pools_keeps_their_total_and_allocates_nothing)
{
    const uint64_t count = 40000;
    scoped(ledger) ledger = ledger_new();
    scoped(live_allocs) pools = live_allocs_new(ledger);
    add_pools(ledger, pools, 0x7f0000000000, count);
    for (uint32_t downsampling = 1; downsampling <= 3; downsampling++) {
        pools_downsample(pools, downsampling);
        assert_within(live_allocs_count(pools), count >> downsampling, (count >> downsampling) / 20);
        assert_int_equal(ledger_total(ledger, VIEW_LIVE), 1000ULL * live_allocs_count(pools) << downsampling);
        assert_int_equal(ledger_total(ledger, VIEW_ALLOC), 1000 * count);
    }
}

TEST(a_freed_arena_takes_only_its_own_pools)
{
    const uint64_t per_arena = POOLS_PER_ARENA;
    scoped(ledger) ledger = ledger_new();
    scoped(live_allocs) pools = live_allocs_new(ledger);
    add_pools(ledger, pools, 0, 4 * per_arena);
    pools_drop_arena(pools, 0, USUAL_POOL_BYTES);
    assert_int_equal(live_allocs_count(pools), 3 * per_arena);
    /* An arena that starts inside a pool's span has room for one pool less. */
    pools_drop_arena(pools, 2 * per_arena * USUAL_POOL_BYTES + 4096, USUAL_POOL_BYTES);
    assert_int_equal(live_allocs_count(pools), 2 * per_arena + 1);
}

RUN_TESTS(cmocka_unit_test(every_view_agrees_with_a_plain_model),
          cmocka_unit_test(a_successor_has_all_that_was_allocated_and_only_the_highest_peak),
          cmocka_unit_test(endless_new_names_share_the_last_successor),
          cmocka_unit_test(what_an_allocator_keeps_is_live_but_neither_held_nor_a_peak),
          cmocka_unit_test(a_block_is_not_mistaken_for_an_earlier_one_at_its_address),
          cmocka_unit_test(a_resync_releases_only_what_the_kernel_no_longer_lists),
          cmocka_unit_test(downsampling_pools_keeps_their_total_and_allocates_nothing),
          cmocka_unit_test(a_freed_arena_takes_only_its_own_pools))
