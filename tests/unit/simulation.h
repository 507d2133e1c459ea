/*
 * Simulates one line of a made-up program. Its blocks are sampled as BPF samples them and fed to a real
 * ledger, and the resulting timeline is classified.
 */
#pragma once

#include "ledger/live_allocs.h"
#include "ledger/weight.h"
#include "profile/verdict.h"

#define MIB (1 << 20)
#define SAMPLE_INTERVAL (512 << 10)

struct simulation;

/* Returns what the line holds, in units of `bytes`, when this share of the run (0 to 1) has passed. */
typedef double shape_function(const struct simulation *simulation, double when);

struct simulation {
    guint32 seed;
    double seconds, bytes; /* the shape's scale */
    shape_function *shape;
    double parameter, phase;
    uint64_t block_bytes;
    double lifetime_share;         /* a block is replaced after this share of the run; 0 for never */
    double pre_attach_freed_share; /* memory from before the attach freed per byte held */
    enum kind kind;
};

struct simulator {
    struct simulation setup;
    GRand *random;
    struct live_allocs *allocs;
    struct account *account;
    GArray *times_ns; /* when each block, sampled or not, was allocated; `first` is the oldest live one */
    guint first;
    uint64_t now_ns;
};

static const struct frame simulated_frame = {"step", "/srv/train.py", "train.py", 7, .in_library = false};
static const struct stack simulated_stack = {NULL, &simulated_frame};

static inline void simulate_malloc(struct simulator *simulator)
{
    uint64_t size = simulator->setup.block_bytes, weight = sample_weight(size, SAMPLE_INTERVAL);
    if (g_rand_double(simulator->random) * (double)weight < (double)size) {
        struct live_alloc *block = live_allocs_add(simulator->allocs, simulator->times_ns->len,
                                                   simulator->now_ns, simulator->account);
        block->unit_bytes = size;
        block->chance = (double)size / (double)weight;
        live_allocs_resize(simulator->allocs, block, weight);
    }
    g_array_append_val(simulator->times_ns, simulator->now_ns);
}

static inline void simulate_free(struct simulator *simulator, guint index)
{
    struct live_alloc *block =
        live_allocs_find(simulator->allocs, index, g_array_index(simulator->times_ns, uint64_t, index));
    if (block)
        live_allocs_drop_freed(simulator->allocs, block, simulator->now_ns);
}

static inline void simulate_step(struct simulator *simulator, double when)
{
    const struct simulation *setup = &simulator->setup;
    GArray *times_ns = simulator->times_ns;
    double lifetime_ns = setup->lifetime_share * setup->seconds * 1e9;
    while (lifetime_ns && simulator->first < times_ns->len &&
           (double)(simulator->now_ns - g_array_index(times_ns, uint64_t, simulator->first)) > lifetime_ns)
        simulate_free(simulator, simulator->first++);
    guint wanted = (guint)(setup->bytes * fmax(setup->shape(setup, when), 0) / (double)setup->block_bytes);
    while (times_ns->len - simulator->first < wanted)
        simulate_malloc(simulator);
    while (times_ns->len - simulator->first > wanted) {
        simulate_free(simulator, times_ns->len - 1);
        g_array_set_size(times_ns, times_ns->len - 1);
    }
}

static inline struct snapshot *take_snapshot(struct ledger *ledger, struct live_allocs *allocs,
                                             double seconds)
{
    g_autoptr(GPtrArray) blocks = live_allocs_list(allocs);
    for (guint i = 0; i < blocks->len; i++) {
        const struct live_alloc *block = blocks->pdata[i];
        history_note_block(ledger_history(ledger), ledger_line_history(block->account),
                           (struct live_block){block->unit_bytes, block->bytes, block->allocated_ns, 0});
    }
    struct snapshot *snapshot = snapshot_new();
    snapshot->watched_seconds = seconds;
    snapshot->run.sample_interval = SAMPLE_INTERVAL;
    ledger_export(ledger, snapshot, false);
    snapshot_add_up(snapshot);
    history_export(ledger_history(ledger), snapshot);
    snapshot_classify(snapshot);
    return snapshot;
}

/* A long run ticks less often than the profiler does. That does not show, because old points are merged. */
static inline struct snapshot *simulate_snapshot(struct simulation setup)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(setup.seed);
    g_autoptr(GArray) times_ns = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    scoped(ledger) ledger = ledger_new();
    scoped(live_allocs) allocs = live_allocs_new(ledger);
    setup.block_bytes = setup.block_bytes ? setup.block_bytes : 64 << 10;
    setup.phase = g_rand_double(random);
    struct simulator simulator = {setup, random, allocs,
                                  ledger_account(ledger_register(ledger, ""), &simulated_stack, setup.kind),
                                  .times_ns = times_ns};
    int steps = 2 * (int)fmin(setup.seconds * 1000 / HISTORY_TICK_MS, 1000);
    for (int step = 1; step <= steps; step++) {
        double when = (double)step / steps;
        simulator.now_ns = (uint64_t)(when * setup.seconds * 1e9);
        simulate_step(&simulator, when);
        double held = setup.bytes * setup.shape(&setup, when), older = setup.pre_attach_freed_share * held;
        if (step % 8 == 0 || step == steps)
            history_note_breakdown(ledger_history(ledger),
                                   &(struct growth_breakdown){.total_growth = llround(held - older),
                                                              .pre_attach_freed = llround(older)},
                                   simulator.now_ns);
        if (step % 2 == 0)
            history_tick(ledger_history(ledger), simulator.now_ns);
    }
    return take_snapshot(ledger, allocs, setup.seconds);
}

static inline struct finding simulate(struct simulation setup)
{
    scoped(snapshot) snapshot = simulate_snapshot(setup);
    return snapshot->timelines->len ? snapshot_timeline(snapshot, 0)->finding
                                    : (struct finding){.verdict = VERDICT_NONE};
}

static inline double steady(const struct simulation *simulation G_GNUC_UNUSED, double when)
{
    return when;
}
