#include "capture/hit_cost.h"

#include <time.h>

#include "capture/own_probe.h"

#define BATCHES 9
#define CALLS_PER_BATCH 100
#define OWN_SLOT 0

static double thread_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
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
        double start = thread_seconds();
        for (int call = 0; call < CALLS_PER_BATCH; call++)
            function(0, 0);
        batches[batch] = (thread_seconds() - start) / CALLS_PER_BATCH;
    }
    qsort(batches, BATCHES, sizeof(batches[0]), smaller_first);
    return batches[BATCHES / 2];
}

static uint64_t own_cookie(uint32_t image, enum probe_role role)
{
    return probe_cookie(image, OWN_SLOT, (union site_facts){{.role = role}});
}

bool hit_costs_measure(struct kernel *kernel, unsigned other_links, pid_t other, struct hit_costs *costs,
                       GPtrArray *used_links)
{
    volatile struct watched_process *slot = kernel_slot(kernel, OWN_SLOT);
    if (!used_links->len)
        slot->heard_image = slot->image = kernel_new_image_number(kernel);
    uint32_t image = slot->image;
    const struct own_site sites[] = {
        {machine_emulated_trials[0], own_cookie(image, PROBE_FREE), AT_CALL},
        {machine_emulated_trials[1], own_cookie(image, PROBE_MALLOC), AT_CALL | AT_RETURN},
        {machine_emulated_trials[2], own_cookie(image, PROBE_MEMALIGN), AT_CALL | AT_RETURN},
        {machine_stepped_trial, own_cookie(image, PROBE_FREE), AT_CALL},
    };
    const struct probe_programs *programs = kernel_probe_programs(kernel);
    for (unsigned i = used_links->len; i <= other_links; i++) {
        struct links *links =
            probe_own_functions(programs, i ? other : getpid(), sites, G_N_ELEMENTS(sites), NULL);
        if (!links)
            return false;
        g_ptr_array_add(used_links, links);
    }
    double call = seconds_per_call(sites[0].function), declined = seconds_per_call(sites[1].function);
    double returned = seconds_per_call(sites[2].function), stepped = seconds_per_call(sites[3].function);
    *costs = (struct hit_costs){{
        [TOLL_CALLS] = call,
        [TOLL_ALLOCATIONS] = declined,
        [TOLL_RETURNS] = MAX(returned - declined, 0),
        [TOLL_STEPS] = MAX(stepped - call, 0),
        [TOLL_WALK_NS] = 1e-9,
    }};
    return true;
}
