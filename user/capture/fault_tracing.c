#include "capture/fault_tracing.h"

#include "base/log.h"
#include "capture/governor.h"
#include "collect/tracking/tracking.h"
#include "probe/probe_cost.h"

/* The tracepoints are costly if they take this share of the budget on any CPU. */
#define BUDGET_SHARE 0.2
/* The cost is averaged over about this many checks. */
#define CHECKS_AVERAGED 5
#define TRIAL_PERIOD_SECONDS 60
/* Copying after a fork does not raise RSS, so a page poll that finds this much more without a line counts
 * too. */
#define UNTRACED_BYTES_MIN (2 << 20)
#define AFTER_UNTRACED_SECONDS 60

struct fault_tracing {
    struct bpf_handle *bpf;
    struct collector *collector;
    double faults_per_second_max;
    bool is_on;
    double faults_per_second; /* on the busiest CPU, while the tracepoints were on */
    double checked_seconds, changed_seconds, wanted_until_seconds;
    uint64_t faults[FAULT_COUNTERS];
    uint64_t most_untraced_bytes;
};

struct fault_tracing *fault_tracing_new(double max_slowdown, struct bpf_handle *bpf,
                                        struct collector *collector)
{
    struct fault_tracing tracing = {bpf, collector, BUDGET_SHARE * (max_slowdown - 1) / TRACED_FAULT_SECONDS,
                                    .is_on = true, .wanted_until_seconds = EXACT_SECONDS};
    return g_memdup2(&tracing, sizeof(tracing));
}

void fault_tracing_free(struct fault_tracing *tracing)
{
    g_free(tracing);
}

bool fault_tracing_is_on(const struct fault_tracing *tracing)
{
    return tracing->is_on;
}

bool fault_tracing_is_costly(const struct fault_tracing *tracing)
{
    return tracing->faults_per_second > tracing->faults_per_second_max;
}

static void measure(struct fault_tracing *tracing, double seconds)
{
    uint64_t most = 0;
    for (unsigned cpu = 0; cpu < FAULT_COUNTERS; cpu++) {
        uint64_t count = bpf_handle_fault_count(tracing->bpf, cpu);
        most = MAX(most, count - tracing->faults[cpu]);
        tracing->faults[cpu] = count;
    }
    double passed = seconds - tracing->checked_seconds;
    if (passed > 0)
        tracing->faults_per_second += ((double)most / passed - tracing->faults_per_second) / CHECKS_AVERAGED;
}

void fault_tracing_check(struct fault_tracing *tracing, double seconds, bool has_growth)
{
    if (tracing->is_on)
        measure(tracing, seconds);
    tracing->checked_seconds = seconds;
    uint64_t untraced_bytes = tracking_untraced_bytes(tracing->collector);
    if (untraced_bytes >
        tracing->most_untraced_bytes + tracing->most_untraced_bytes / 8 + UNTRACED_BYTES_MIN) {
        tracing->most_untraced_bytes = untraced_bytes;
        tracing->wanted_until_seconds = seconds + AFTER_UNTRACED_SECONDS;
    }
    bool is_trial = !tracing->is_on && seconds - tracing->changed_seconds >= TRIAL_PERIOD_SECONDS;
    bool is_wanted = !fault_tracing_is_costly(tracing) || has_growth || is_trial ||
                     seconds < tracing->wanted_until_seconds;
    if (is_wanted == tracing->is_on)
        return;
    if (!is_wanted)
        tracking_note_untraced_faults(tracing->collector);
    tracing->is_on = bpf_handle_trace_faults(tracing->bpf, is_wanted);
    tracing->changed_seconds = seconds;
    log_info("page faults are %s; the busiest CPU had %.0f a second",
             tracing->is_on ? "traced again" : "not traced for now", tracing->faults_per_second);
}
