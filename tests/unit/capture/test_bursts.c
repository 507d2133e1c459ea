/* The governor and the estimates between bursts, on simulated jobs whose true slowdown and bytes are known.
 */
#include "../unit.h"

#include "../simulation.h"
#include "capture/governor.h"
#include "ledger/heap_level.h"

#define TICK_SECONDS 0.25
#define BLOCK_BYTES 1000
#define STOPPING_TICKS 1
#define MAX_SLOWDOWN 1.05

/* Rates and times are those of the job's work, which the probes stretch. */
struct job {
    guint32 seed;
    double slowdown;              /* while it is tracked */
    double leak_start, leak_rate; /* the start is on the clock */
    double cache_rate,
        cache_seconds;          /* of a queue of blocks of the same size, which is full from the start */
    double working_set_bytes;   /* what a step holds at most */
    double step_at, step_bytes; /* the heap grows by this much at once, with no sample */
    double evicts_until;        /* the queue leaks from this time on; 0 for never */
    double cheap_from;          /* from this time on, tracking costs nothing; 0 for never */
};

struct cached_sample {
    uint64_t address, allocated_ns;
    double freed_at; /* in the job's work */
};

struct run {
    struct job job;
    GRand *random;
    struct ledger *ledger;
    struct live_allocs *blocks, *pools;
    struct account *leak, *cache;
    struct heap_estimate *estimate;
    struct governor governor;
    GArray *cached; /* of struct cached_sample, oldest first */
    uint64_t addresses;
    double seconds, work_seconds, leaked_bytes, tracked_seconds;
    bool is_tracked;
    int stopping_ticks;
    unsigned bursts;
};

static const struct frame cache_frame = {"remember", "/srv/train.py", "train.py", 9, .in_library = false};
static const struct stack cache_stack = {NULL, &cache_frame};

static uint64_t now_ns(const struct run *run)
{
    return (uint64_t)(run->seconds * 1e9);
}

static struct run *run_new(struct job job)
{
    struct run *run = g_new0(struct run, 1);
    run->job = job;
    run->random = g_rand_new_with_seed(job.seed);
    run->ledger = ledger_new();
    run->blocks = live_allocs_new(run->ledger);
    run->pools = live_allocs_new(run->ledger);
    struct ledger_owner *owner = ledger_register(run->ledger, "[process]");
    run->leak = ledger_account(owner, &simulated_stack, KIND_MALLOC);
    run->cache = ledger_account(owner, &cache_stack, KIND_MALLOC);
    run->estimate = heap_estimate_new(run->blocks, run->pools, 0);
    run->governor = governor_start(MAX_SLOWDOWN);
    run->cached = g_array_new(FALSE, FALSE, sizeof(struct cached_sample));
    run->is_tracked = true;
    return run;
}

static void run_free(struct run *run)
{
    g_array_unref(run->cached);
    heap_estimate_free(run->estimate);
    live_allocs_free(run->pools);
    live_allocs_free(run->blocks);
    ledger_free(run->ledger);
    g_rand_free(run->random);
    g_free(run);
}
DEFINE_SCOPED(run)

static void sample(struct run *run, struct account *account, double bytes)
{
    uint64_t weight = sample_weight(BLOCK_BYTES, heap_estimate_has_gaps(run->estimate) ? 4096 : 65536);
    double left = bytes / (double)weight;
    while ((left += log(1 - g_rand_double(run->random))) > 0) {
        uint64_t time_ns = now_ns(run) - (uint64_t)(g_rand_double(run->random) * TICK_SECONDS * 1e9);
        struct live_alloc *block = live_allocs_add(run->blocks, ++run->addresses, time_ns, account);
        block->unit_bytes = BLOCK_BYTES;
        block->chance = BLOCK_BYTES / (double)weight;
        live_allocs_resize(run->blocks, block, weight);
        if (account == run->cache)
            g_array_append_vals(
                run->cached,
                &(struct cached_sample){block->address, time_ns, run->work_seconds + run->job.cache_seconds},
                1);
    }
}

/* A free during a pause is never noticed, as if every block of the queue had the same contents. */
static void evict(struct run *run, double work_seconds)
{
    guint count = 0;
    if (run->job.evicts_until && run->seconds > run->job.evicts_until) {
        run->leaked_bytes += work_seconds * run->job.cache_rate;
        return;
    }
    for (; count < run->cached->len; count++) {
        struct cached_sample cached = g_array_index(run->cached, struct cached_sample, count);
        if (cached.freed_at > run->work_seconds)
            break;
        struct live_alloc *block = live_allocs_find(run->blocks, cached.address, cached.allocated_ns);
        if (block && run->is_tracked)
            live_allocs_drop_freed(run->blocks, block, now_ns(run));
    }
    g_array_remove_range(run->cached, 0, count);
}

static void follow_governor(struct run *run)
{
    bool is_wanted = run->governor.tracking != TRACKING_PAUSED;
    if (is_wanted && !run->is_tracked) {
        run->bursts += run->governor.tracking == TRACKING_BURST;
        heap_estimate_resume(run->estimate, now_ns(run), run->governor.tracking == TRACKING_BURST);
        run->is_tracked = true;
    } else if (!is_wanted && run->is_tracked && run->stopping_ticks++ == STOPPING_TICKS) {
        heap_estimate_pause(run->estimate, now_ns(run), governor_burst_slowdown(&run->governor), NULL);
        run->is_tracked = false;
        run->stopping_ticks = 0;
    }
}

static void run_until(struct run *run, double seconds)
{
    const struct job *job = &run->job;
    while (run->seconds < seconds) {
        bool is_slowed = run->is_tracked && (!job->cheap_from || run->seconds < job->cheap_from);
        double work = TICK_SECONDS / (is_slowed ? job->slowdown : 1), growth_bytes;
        double leaked = run->seconds >= job->leak_start ? work * job->leak_rate : 0;
        run->seconds += TICK_SECONDS, run->work_seconds += work, run->leaked_bytes += leaked;
        run->tracked_seconds += run->is_tracked ? TICK_SECONDS : 0;
        if (run->is_tracked) {
            sample(run, run->leak, leaked);
            sample(run, run->cache, work * job->cache_rate);
        }
        evict(run, work);
        double gain = run->leaked_bytes + g_rand_double(run->random) * job->working_set_bytes +
                      (run->seconds > job->step_at ? job->step_bytes : 0);
        heap_estimate_update(run->estimate, now_ns(run), (int64_t)gain);
        governor_step(&run->governor,
                      (struct governor_input){TICK_SECONDS, 1 - work / TICK_SECONDS,
                                              heap_estimate_growth(run->estimate, &growth_bytes),
                                              run->is_tracked, run->is_tracked});
        follow_governor(run);
    }
}

static double slowdown_until(struct run *run, double seconds)
{
    double from = run->seconds, work = run->work_seconds;
    run_until(run, seconds);
    return (run->seconds - from) / (run->work_seconds - work);
}

static double bytes_of(const struct run *run, const struct account *account)
{
    g_autoptr(GPtrArray) all = live_allocs_list(run->blocks);
    double bytes = 0;
    for (guint i = 0; i < all->len; i++)
        bytes += ((struct live_alloc *)all->pdata[i])->account == account
                     ? (double)live_alloc_charge(all->pdata[i])
                     : 0;
    return bytes;
}

static const double slowdowns[] = {1.1, 1.3, 2.3, 8, 20};
#define SEEDS 4
#define CASES (SEEDS * G_N_ELEMENTS(slowdowns))

static struct job job_of_case(guint32 number)
{
    double slowdown = slowdowns[number / SEEDS];
    return (struct job){number, slowdown, .cache_rate = MIB,
                        .cache_seconds = (number % 4 == 2 ? 100 : 4) / slowdown,
                        .working_set_bytes = number % 2 ? 20 * MIB : MIB};
}

TEST(a_late_leak_gets_its_line_and_its_bytes_within_a_minute_and_within_the_budget)
{
    for (guint32 number = 0; number < CASES; number++) {
        struct job job = job_of_case(number);
        job.leak_start = 120, job.leak_rate = MIB;
        scoped(run) run = run_new(job);
        run_until(run, 60);
        double work = run->work_seconds, cached_bytes = bytes_of(run, run->cache);
        run_until(run, 180);
        /* A burst rightly shows what the queue has just allocated. */
        while (run->is_tracked)
            run_until(run, run->seconds + TICK_SECONDS);
        assert_within(bytes_of(run, run->leak), run->leaked_bytes, run->leaked_bytes / 4);
        assert_true(bytes_of(run, run->cache) - cached_bytes < run->leaked_bytes / 10);
        run_until(run, 240);
        assert_true(180 / (run->work_seconds - work) < MAX_SLOWDOWN);
    }
}

TEST(half_an_hour_of_leaking_stays_within_the_budget_and_keeps_few_samples)
{
    for (guint32 number = 1; number < CASES; number += 2 * SEEDS) {
        struct job job = job_of_case(number);
        job.leak_rate = 10 * MIB;
        scoped(run) run = run_new(job);
        run_until(run, 60);
        for (int minutes = 4; minutes < 30; minutes += 3)
            assert_true(slowdown_until(run, 60.0 * minutes) < MAX_SLOWDOWN);
        assert_within(bytes_of(run, run->leak), run->leaked_bytes, run->leaked_bytes / 10);
        assert_true(live_allocs_count(run->blocks) < 40000);
    }
}

TEST(a_healthy_job_pays_almost_nothing_and_no_line_grows)
{
    for (guint32 number = 0; number < CASES; number++) {
        scoped(run) run = run_new(job_of_case(number));
        run_until(run, 60);
        double cached_bytes = bytes_of(run, run->cache);
        assert_true(slowdown_until(run, 700) < 1.01);
        assert_true(bytes_of(run, run->cache) < cached_bytes + 5 * MIB);
        assert_true(heap_estimate_unexplained(run->estimate) < MIB);
    }
}

TEST(a_job_that_fits_the_budget_is_tracked_all_the_time)
{
    scoped(run) run = run_new((struct job){1, 1.025, .leak_rate = 0.1 * MIB});
    run_until(run, 3600);
    assert_false(heap_estimate_has_gaps(run->estimate));
}

TEST(a_job_that_has_become_cheap_is_tracked_again)
{
    scoped(run) run = run_new((struct job){1, 3, .cheap_from = 100});
    run_until(run, 400);
    double tracked = run->tracked_seconds;
    run_until(run, 1000);
    assert_true(heap_estimate_has_gaps(run->estimate));
    assert_within(run->tracked_seconds - tracked, 600, 1);
}

TEST(a_sudden_gain_is_not_given_to_a_slow_leak)
{
    for (guint32 number = 0; number < CASES; number += 2) {
        struct job job = job_of_case(number);
        job.leak_rate = 0.1 * MIB, job.step_at = 300, job.step_bytes = 1000 * MIB;
        scoped(run) run = run_new(job);
        run_until(run, 600);
        assert_true(bytes_of(run, run->leak) + bytes_of(run, run->cache) <
                    run->leaked_bytes + job.step_bytes / 10);
        assert_within(heap_estimate_unexplained(run->estimate), job.step_bytes, job.step_bytes / 10);
    }
}

TEST(a_queue_that_stops_evicting_gets_its_line)
{
    for (guint32 number = 0; number < CASES; number += 2) {
        struct job job = job_of_case(number);
        job.evicts_until = 120;
        scoped(run) run = run_new(job);
        run_until(run, 400);
        assert_true(bytes_of(run, run->cache) > 0.75 * run->leaked_bytes);
    }
}

TEST(the_level_of_a_swinging_heap_follows_its_trend_and_never_passes_its_readings)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct heap_level level = {0};
    for (int tick = 0; tick < 4000; tick++) {
        double seconds = tick / 2.0, floor = MIB * (seconds < 1000 ? seconds : 0);
        heap_level_add(&level, (struct heap_reading){seconds, floor + g_rand_double(random) * 40 * MIB});
        assert_true(level.bytes >= 0);
        if (tick % 2000 > 50)
            assert_true(fabs(level.bytes - floor - 10 * MIB) < 1.5 * heap_level_threshold(&level));
    }
}

RUN_TESTS(cmocka_unit_test(a_late_leak_gets_its_line_and_its_bytes_within_a_minute_and_within_the_budget),
          cmocka_unit_test(half_an_hour_of_leaking_stays_within_the_budget_and_keeps_few_samples),
          cmocka_unit_test(a_healthy_job_pays_almost_nothing_and_no_line_grows),
          cmocka_unit_test(a_job_that_fits_the_budget_is_tracked_all_the_time),
          cmocka_unit_test(a_job_that_has_become_cheap_is_tracked_again),
          cmocka_unit_test(a_sudden_gain_is_not_given_to_a_slow_leak),
          cmocka_unit_test(a_queue_that_stops_evicting_gets_its_line),
          cmocka_unit_test(the_level_of_a_swinging_heap_follows_its_trend_and_never_passes_its_readings))
