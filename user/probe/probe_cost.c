#include "probe/probe_cost.h"

#include <sys/mman.h>

#include "base/page_size.h"
#include "base/thread.h"
#include "probe/self_probe.h"

#define BATCHES 5
#define CALLS_PER_BATCH 20
#define TIMED_FAULTS 64
#define OWN_SLOT 0
/* The shim's cost for one allocation and its free. It is not timed here; scripts/benchmark.py checks it. */
#define SHIM_PASS_SECONDS 3e-9

struct probe_timer {
    struct bpf_handle *bpf;
    struct attach_state *attach;
    uint32_t image;
    GPtrArray *links; /* the first set is the profiler's own */
};

struct probe_timer *probe_timer_new(struct bpf_handle *bpf, struct attach_state *attach)
{
    struct probe_timer *timer = g_new(struct probe_timer, 1);
    *timer = (struct probe_timer){bpf, attach, bpf_handle_new_image_number(bpf, OWN_SLOT), g_ptr_array_new()};
    volatile struct process_slot *slot = bpf_handle_slot(bpf, OWN_SLOT);
    slot->enabled_image = slot->image = timer->image;
    return timer;
}

static void keep_links(struct probe_timer *timer, unsigned count)
{
    while (timer->links->len > count)
        attach_discard_links(timer->attach, g_ptr_array_steal_index(timer->links, timer->links->len - 1));
}

void probe_timer_free(struct probe_timer *timer)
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

/* Returns the median of several batches. The calls ask for 0 bytes, which is never sampled or recorded. */
static double seconds_per_call(test_function *function)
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
    char *pages =
        mmap(NULL, TIMED_FAULTS * kernel_page_bytes(), PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return 0;
    for (size_t page = 0; page < TIMED_FAULTS; page++)
        ((volatile char *)pages)[page * kernel_page_bytes()] = 1;
    munmap(pages, TIMED_FAULTS * kernel_page_bytes());
    return (thread_cpu_seconds() - start) / TIMED_FAULTS;
}

static uint64_t own_cookie(uint32_t image, enum probe_role role)
{
    return probe_cookie(image, OWN_SLOT, (union site_info){{.role = role}});
}

bool probe_timer_measure(struct probe_timer *timer, unsigned links, pid_t other, struct probe_costs *costs,
                         GError **error)
{
    uint32_t image = timer->image;
    const struct self_probe_site sites[] = {
        {machine_emulated_test_functions[0], own_cookie(image, PROBE_FREE), AT_CALL},
        {machine_emulated_test_functions[1], own_cookie(image, PROBE_MALLOC), AT_CALL | AT_RETURN},
        {machine_emulated_test_functions[2], own_cookie(image, PROBE_MEMALIGN), AT_CALL | AT_RETURN},
        {machine_stepped_test_function, own_cookie(image, PROBE_FREE), AT_CALL},
    };
    keep_links(timer, links);
    while (timer->links->len < links) {
        struct uprobe_links *added =
            self_probe_attach(bpf_handle_probe_programs(timer->bpf), timer->links->len ? other : getpid(),
                              sites, G_N_ELEMENTS(sites), error);
        if (!added)
            return false;
        g_ptr_array_add(timer->links, added);
    }
    double call = seconds_per_call(sites[0].function), declined = seconds_per_call(sites[1].function);
    double returned = seconds_per_call(sites[2].function), stepped = seconds_per_call(sites[3].function);
    *costs = (struct probe_costs){{
                                      [COUNTER_CALLS] = call,
                                      [COUNTER_ALLOCATIONS] = declined,
                                      [COUNTER_RETURNS] = MAX(returned - declined, 0),
                                      [COUNTER_STEPS] = MAX(stepped - call, 0),
                                      [COUNTER_WALK_NS] = 1e-9,
                                      [COUNTER_SHIM_CALLS] = SHIM_PASS_SECONDS,
                                  },
                                  seconds_per_call(enter_kernel),
                                  seconds_per_fault()};
    return true;
}

bool probe_timer_was_hit(const struct probe_timer *timer)
{
    return bpf_handle_counter(timer->bpf, OWN_SLOT, COUNTER_CALLS) > 0;
}
