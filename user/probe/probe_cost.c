#include "probe/probe_cost.h"

#include <sys/mman.h>

#include "base/thread.h"
#include "probe/self_probe.h"

#define BATCHES 5
#define CALLS_PER_BATCH 20
#define TIMED_FAULTS 64
#define OWN_SLOT 0
/* For a block and its free. It is not timed here; scripts/benchmark.py shows how well it fits. */
#define GATE_PASS_SECONDS 3e-9

struct hit_timer {
    struct kernel *kernel;
    struct prober *prober;
    uint32_t image;
    GPtrArray *links; /* our own first */
};

struct hit_timer *hit_timer_new(struct kernel *kernel, struct prober *prober)
{
    struct hit_timer *timer = g_new(struct hit_timer, 1);
    *timer = (struct hit_timer){kernel, prober, kernel_new_image_number(kernel, OWN_SLOT), g_ptr_array_new()};
    volatile struct watched_process *slot = kernel_slot(kernel, OWN_SLOT);
    slot->heard_image = slot->image = timer->image;
    return timer;
}

static void keep_links(struct hit_timer *timer, unsigned count)
{
    while (timer->links->len > count)
        prober_discard(timer->prober, g_ptr_array_steal_index(timer->links, timer->links->len - 1));
}

void hit_timer_free(struct hit_timer *timer)
{
    if (!timer)
        return;
    keep_links(timer, 0);
    g_ptr_array_unref(timer->links);
    g_free(timer);
}

static int smaller_first(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* A size of 0 is never sampled, so nothing is recorded. */
static double seconds_per_call(trial_function *function)
{
    double batches[BATCHES];
    for (int batch = 0; batch < BATCHES; batch++) {
        double start = thread_cpu_seconds();
        for (int call = 0; call < CALLS_PER_BATCH; call++)
            function(0, 0);
        batches[batch] = (thread_cpu_seconds() - start) / CALLS_PER_BATCH;
    }
    qsort(batches, BATCHES, sizeof(batches[0]), smaller_first);
    return batches[BATCHES / 2];
}

static void enter_kernel(size_t first G_GNUC_UNUSED, size_t second G_GNUC_UNUSED)
{
    getppid();
}

static double seconds_per_fault(void)
{
    double start = thread_cpu_seconds();
    char *pages = mmap(NULL, TIMED_FAULTS * PAGE_BYTES, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return 0;
    for (size_t page = 0; page < TIMED_FAULTS; page++)
        ((volatile char *)pages)[page * PAGE_BYTES] = 1;
    munmap(pages, TIMED_FAULTS * PAGE_BYTES);
    return (thread_cpu_seconds() - start) / TIMED_FAULTS;
}

static uint64_t own_cookie(uint32_t image, enum probe_role role)
{
    return probe_cookie(image, OWN_SLOT, (union site_facts){{.role = role}});
}

bool hit_timer_measure(struct hit_timer *timer, unsigned links, pid_t other, struct hit_costs *costs,
                       GError **error)
{
    uint32_t image = timer->image;
    const struct own_site sites[] = {
        {machine_emulated_trials[0], own_cookie(image, PROBE_FREE), AT_CALL},
        {machine_emulated_trials[1], own_cookie(image, PROBE_MALLOC), AT_CALL | AT_RETURN},
        {machine_emulated_trials[2], own_cookie(image, PROBE_MEMALIGN), AT_CALL | AT_RETURN},
        {machine_stepped_trial, own_cookie(image, PROBE_FREE), AT_CALL},
    };
    keep_links(timer, links);
    while (timer->links->len < links) {
        struct links *added =
            probe_own_functions(kernel_probe_programs(timer->kernel), timer->links->len ? other : getpid(),
                                sites, G_N_ELEMENTS(sites), error);
        if (!added)
            return false;
        g_ptr_array_add(timer->links, added);
    }
    double call = seconds_per_call(sites[0].function), declined = seconds_per_call(sites[1].function);
    double returned = seconds_per_call(sites[2].function), stepped = seconds_per_call(sites[3].function);
    *costs = (struct hit_costs){{
                                    [TOLL_CALLS] = call,
                                    [TOLL_ALLOCATIONS] = declined,
                                    [TOLL_RETURNS] = MAX(returned - declined, 0),
                                    [TOLL_STEPS] = MAX(stepped - call, 0),
                                    [TOLL_WALK_NS] = 1e-9,
                                    [TOLL_PASSES] = GATE_PASS_SECONDS,
                                },
                                seconds_per_call(enter_kernel),
                                seconds_per_fault()};
    return true;
}

bool hit_timer_was_heard(const struct hit_timer *timer)
{
    return kernel_toll(timer->kernel, OWN_SLOT, TOLL_CALLS) > 0;
}
