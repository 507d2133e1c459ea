/* Page sampling, and the attribution of pages through forks, writes and exits. */
#include "../unit.h"

#include "base/page_size.h"
#include "ledger/page_attribution.h"
#include "ledger/page_tracker.h"
#include "page_sampler.h"

#define FIRST_PAGE (0x7f0000000000 / PAGE_BYTES)
#define PAGES 1024
#define FAMILY 4

TEST(each_run_has_one_sample_which_every_lower_level_also_takes)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (uint32_t round = 0; round < 900; round++) {
        uint32_t level = round % 9;
        uint64_t first = (uint64_t)g_rand_int(random) << level, sample = sampled_page_near(first, level);
        assert_int_equal(sample >> level, first >> level);
        for (uint64_t page = first; page < first + (1U << level); page++)
            assert_int_equal(page_is_sampled(page, level), page == sample);
        assert_true(!level || page_is_sampled(sample, level - 1));
    }
}

TEST(pages_at_a_fixed_stride_are_sampled_like_any_others)
{
    const uint32_t level = 5, count = 200000;
    for (uint64_t stride = 1; stride <= 1024; stride *= 2) {
        uint64_t samples = 0;
        for (uint64_t i = 0; i < count; i++)
            samples += page_is_sampled(FIRST_PAGE + i * stride, level);
        assert_within(samples << level, count, count / 20);
    }
}

/* Forked processes that have one private mapping, and the page frames that a kernel would give them. */
struct family {
    struct ledger *ledger;
    struct sampled_pages *table;
    struct live_allocs *no_allocs;
    struct page_tracker *trackers[FAMILY];
    uint64_t frames[FAMILY][PAGES], last_frame, now_ns;
};

static const struct frame frame;
static const struct stack no_fault_seen = {NULL, &frame}, writer = {NULL, &frame};

static void start_process(struct family *family, int index)
{
    family->trackers[index] = page_tracker_new(family->table, ledger_register(family->ledger, "all"),
                                               family->no_allocs, family->no_allocs);
    page_tracker_track_heap(family->trackers[index]);
}

static void fork_process(struct family *family, int parent, int child)
{
    start_process(family, child);
    page_tracker_inherit(family->trackers[child], family->trackers[parent], ++family->now_ns);
    for (int page = 0; page < PAGES; page++)
        family->frames[child][page] = family->frames[parent][page];
}

static void end_process(struct family *family, int index)
{
    g_clear_pointer(&family->trackers[index], page_tracker_free);
    for (int page = 0; page < PAGES; page++)
        family->frames[index][page] = 0;
}

static void write_page(struct family *family, int index, int page)
{
    uint64_t *frame = &family->frames[index][page];
    page_tracker_fault(family->trackers[index], (struct fault){(FIRST_PAGE + page) * PAGE_BYTES,
                                                               ++family->now_ns, &writer, true, *frame != 0});
    int sharers = 0;
    for (int other = 0; other < FAMILY; other++)
        sharers += family->frames[other][page] == *frame;
    if (!*frame || sharers > 1)
        *frame = ++family->last_frame;
}

static void give_back(struct family *family, int index, int page)
{
    uint64_t address = (FIRST_PAGE + page) * PAGE_BYTES;
    page_tracker_release_range(family->trackers[index], (struct range){address, address + PAGE_BYTES}, false);
    family->frames[index][page] = 0;
}

struct page_poll {
    uint64_t kernel_bytes; /* estimated from the sampled frames, counting a shared one once */
    struct growth_breakdown breakdown;
};

static struct page_poll take_page_poll(struct family *family, bool is_baseline)
{
    const struct range mapping = {FIRST_PAGE * PAGE_BYTES, (FIRST_PAGE + PAGES) * PAGE_BYTES};
    uint32_t level = sampled_pages_level(family->table);
    g_autoptr(GHashTable) frames = page_poll_frames_new();
    g_autoptr(GHashTable) distinct = g_hash_table_new(NULL, NULL);
    for (int index = 0; index < FAMILY; index++) {
        if (!family->trackers[index])
            continue;
        scoped(residency) found = residency_new();
        found->started_ns = ++family->now_ns;
        for (int page = 0; page < PAGES; page++) {
            struct resident_page sample = {(FIRST_PAGE + page) * PAGE_BYTES, family->frames[index][page],
                                           mapping, .backing = PAGE_PRIVATE};
            if (!sample.frame || !page_is_sampled(FIRST_PAGE + page, level))
                continue;
            g_array_append_val(found->pages, sample);
            g_hash_table_add(distinct, GSIZE_TO_POINTER(sample.frame));
        }
        page_tracker_apply_page_poll(family->trackers[index], found, frames, is_baseline);
    }
    return (struct page_poll){g_hash_table_size(distinct) * PAGE_BYTES << level,
                              page_attribution_run(family->table)};
}

static struct family *family_new(uint32_t level)
{
    struct family *family = g_new0(struct family, 1);
    family->ledger = ledger_new();
    family->table = sampled_pages_new(family->ledger, &no_fault_seen, level);
    family->no_allocs = live_allocs_new(family->ledger);
    start_process(family, 0);
    return family;
}

static void family_free(struct family *family)
{
    for (int index = 0; index < FAMILY; index++)
        end_process(family, index);
    assert_int_equal(ledger_total(family->ledger, VIEW_LIVE), 0);
    sampled_pages_free(family->table);
    live_allocs_free(family->no_allocs);
    ledger_free(family->ledger);
    g_free(family);
}

static void act(struct family *family, GRand *random)
{
    int index = g_rand_int_range(random, 0, FAMILY), other = g_rand_int_range(random, 1, FAMILY);
    int first = g_rand_int_range(random, 0, PAGES - 100), choice = g_rand_int_range(random, 0, 10);
    if (!family->trackers[index])
        return;
    if (!family->trackers[other])
        fork_process(family, index, other);
    else if (choice == 0)
        end_process(family, other);
    else
        for (int page = first; page < first + 100; page++)
            (choice <= 2 ? give_back : write_page)(family, index, page);
}

TEST(no_growth_is_unexplained_after_any_forks_writes_and_exits)
{
    for (guint32 seed = 0; seed < 20; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        struct family *family = family_new(2);
        for (int page = 0; page < PAGES / 2; page++)
            write_page(family, 0, page);
        uint64_t baseline_bytes = take_page_poll(family, true).kernel_bytes;
        for (int round = 0; round < 30; round++) {
            for (int i = 0; i < 5; i++)
                act(family, random);
            struct page_poll page_poll = take_page_poll(family, false);
            page_poll.breakdown.total_growth = (int64_t)(page_poll.kernel_bytes - baseline_bytes);
            assert_int_equal(growth_breakdown_unexplained(&page_poll.breakdown), 0);
        }
        family_free(family);
    }
}

TEST(downsampling_keeps_the_total_and_allocates_nothing)
{
    struct family *family = family_new(0);
    take_page_poll(family, true);
    for (int page = 0; page < PAGES; page++)
        write_page(family, 0, page);
    for (int level = 0; level < 5; level++) {
        assert_int_equal(sampled_pages_records(family->table), PAGES >> level);
        assert_int_equal(take_page_poll(family, false).breakdown.held, PAGES * PAGE_BYTES);
        sampled_pages_downsample(family->table);
        for (enum view view = 0; view <= VIEW_PEAK; view++)
            assert_int_equal(ledger_total(family->ledger, view), PAGES * PAGE_BYTES);
    }
    family_free(family);
}

/* One fault maps a huge page, so at the fork the parent has no records of its other pages. */
TEST(copies_of_a_huge_page_count_from_the_first_poll)
{
    struct family *family = family_new(0);
    take_page_poll(family, true);
    for (int page = 0; page < PAGES; page++) {
        if (page % (huge_page_bytes() / PAGE_BYTES) == 0)
            write_page(family, 0, page);
        else
            family->frames[0][page] = ++family->last_frame;
    }
    fork_process(family, 0, 1);
    for (int page = 0; page < PAGES; page++)
        write_page(family, 1, page);
    assert_int_equal(take_page_poll(family, false).breakdown.held, 2 * PAGES * PAGE_BYTES);
    family_free(family);
}

RUN_TESTS(cmocka_unit_test(each_run_has_one_sample_which_every_lower_level_also_takes),
          cmocka_unit_test(pages_at_a_fixed_stride_are_sampled_like_any_others),
          cmocka_unit_test(no_growth_is_unexplained_after_any_forks_writes_and_exits),
          cmocka_unit_test(copies_of_a_huge_page_count_from_the_first_poll),
          cmocka_unit_test(downsampling_keeps_the_total_and_allocates_nothing))
