#include "probe/attach.h"

#include "probe/uretprobe_check.h"

/* Closes that wait at the same time share their waits. */
#define CLOSING_THREADS 32
#define CLOSING_MAX 128
/* An exec from another thread ends the main one first. */
#define EXEC_US (G_USEC_PER_SEC / 2)

struct prober {
    struct kernel *kernel;
    struct kernel_settings settings;
    bool withholds_allocator_probes;
    struct return_safety safety;
    /* Made at first use, so that a command can be forked while there is only one thread. */
    GThreadPool *closers;
    gint closing;
};

struct prober *prober_new(struct kernel *kernel, struct kernel_settings settings)
{
    struct prober *prober = g_new(struct prober, 1);
    *prober = (struct prober){kernel, settings,
                              .withholds_allocator_probes = g_getenv("PYHEAPBPF_NO_ALLOCATOR_PROBES")};
    return prober;
}

void prober_await_closing(struct prober *prober)
{
    if (prober->closers)
        g_thread_pool_free(g_steal_pointer(&prober->closers), FALSE, TRUE);
}

void prober_free(struct prober *prober)
{
    if (!prober)
        return;
    prober_await_closing(prober);
    g_free(prober);
}

static bool prepare_to_inject(const struct image *image, struct probes *probes, GError **error)
{
    const struct process *process = image->process;
    if (!interpreter_has_started(&image->python) || halt_tracer(process) == getpid() ||
        process_borrows_memory(process))
        return fail_as(error, ERROR_NOT_PYTHON, "process %d has not started Python yet", process->pid);
    probes->lock = gate_lock(process, false, error);
    probes->gate = probes->lock >= 0 ? gate_install(image->program->plan, process, error) : NULL;
    return probes->gate != NULL;
}

/* A breakpoint on one of the gate's jumps would crash the process. */
static bool check_no_gate(const struct program *program, const struct process *process, GError **error)
{
    return !gate_is_in(program->plan, process) ||
           fail(error,
                "process %d still has the gate of an earlier --inject; give --inject again, or first run "
                "`pyheapbpf detach -p %d`",
                process->pid, process->pid);
}

bool check_can_read(const struct kernel *kernel, const struct program *program, const struct process *process,
                    GError **error)
{
    scoped_fd lock = gate_lock(process, true, error);
    return lock >= 0 && check_no_gate(program, process, error) &&
           check_return_probes_are_safe(&(struct return_safety){0}, kernel_probe_programs(kernel), process,
                                        error);
}

static bool prepare_to_read(struct prober *prober, const struct image *image, struct probes *probes,
                            GError **error)
{
    const struct process *process = image->process;
    probes->lock = gate_lock(process, true, error);
    return probes->lock >= 0 &&
           (image->start.cause != STARTED_BEFORE_ATTACH || check_no_gate(image->program, process, error)) &&
           check_return_probes_are_safe(&prober->safety, kernel_probe_programs(prober->kernel), process,
                                        error);
}

static GArray *gate_sites(const struct image *image, const struct gate *gate)
{
    struct probe_site site = {gate_facts(gate).file, gate_site_offset(image->slot),
                              (union site_facts){{.role = PROBE_GATE}}.bits, AT_CALL};
    return g_array_append_val(g_array_new(FALSE, FALSE, sizeof(site)), site);
}

static bool add_links(const struct prober *prober, const struct image *image, struct probes *probes,
                      bool with_allocators, GError **error)
{
    const struct probe_programs *programs = kernel_probe_programs(prober->kernel);
    const struct sites *sites = image->program->sites;
    volatile struct watched_process *slot = kernel_slot(prober->kernel, image->slot);
    uint64_t cookie = probe_cookie(image->number, image->slot, (union site_facts){0});
    g_autoptr(GArray) cold = g_array_copy(sites->cold);
    if (prober->settings.unwinds || prober->settings.watches_gpus)
        g_array_append_vals(cold, sites->loader->data, sites->loader->len);
    probes->cold = links_attach(programs, probes->thread, cold, cookie, error);
    if (!probes->cold)
        return false;
    slot->probed_image = image->number;
    if (!with_allocators)
        return true;
    g_autoptr(GArray) hot = probes->gate ? gate_sites(image, probes->gate) : g_array_ref(sites->hot);
    probes->hot = links_attach(programs, probes->thread, hot, cookie, error);
    if (!probes->hot)
        return false;
    slot->heard_image = image->number;
    return !probes->gate || gate_wake(probes->gate, image->slot, prober->settings.sample_interval, error);
}

bool prober_place_gpu(struct prober *prober, const struct image *image, struct probes *probes,
                      const GArray *sites, GError **error)
{
    probes->gpu = links_attach(kernel_probe_programs(prober->kernel), probes->thread, sites,
                               probe_cookie(image->number, image->slot, (union site_facts){0}), error);
    return probes->gpu != NULL;
}

bool prober_links_to_threads(const struct prober *prober)
{
    return kernel_probe_programs(prober->kernel)->kind == LINK_PERF;
}

static bool place(struct prober *prober, const struct image *image, struct probes *probes, GError **error)
{
    volatile struct watched_process *slot = kernel_slot(prober->kernel, image->slot);
    if (slot->described_image != image->number) {
        slot->python = program_description(image->program);
        slot->described_image = image->number;
    }
    pid_t pid = image->process->pid;
    probes->thread = process_live_thread(image->process);
    bool may_be_in_exec = g_get_monotonic_time() - (gint64)image->start.time_ns / 1000 < EXEC_US;
    if (probes->thread != pid && !prober_links_to_threads(prober))
        return fail_as(error, may_be_in_exec ? ERROR_NOT_PYTHON : ERROR_FAILED,
                       "the main thread of process %d has exited; name it too, with -p %d", pid, pid);
    return (prober->settings.injects ? prepare_to_inject(image, probes, error)
                                     : prepare_to_read(prober, image, probes, error)) &&
           add_links(prober, image, probes, !prober->withholds_allocator_probes, error);
}

bool prober_place(struct prober *prober, const struct image *image, struct probes *probes, GError **error)
{
    if (place(prober, image, probes, error))
        return true;
    prober_remove(prober, probes);
    return false;
}

bool prober_relink(struct prober *prober, const struct image *image, struct probes *probes, GError **error)
{
    bool with_allocators = probes->hot;
    kernel_slot(prober->kernel, image->slot)->heard_image = 0;
    prober_discard(prober, g_steal_pointer(&probes->hot));
    prober_discard(prober, g_steal_pointer(&probes->cold));
    prober_discard(prober, g_steal_pointer(&probes->gpu));
    probes->thread = process_live_thread(image->process);
    return add_links(prober, image, probes, with_allocators, error);
}

void prober_remove(struct prober *prober, struct probes *probes)
{
    prober_discard(prober, probes->hot);
    prober_discard(prober, probes->cold);
    prober_discard(prober, probes->gpu);
    gate_free(probes->gate);
    close_fd(&probes->lock);
    *probes = NO_PROBES;
}

static void close_links(gpointer links, gpointer prober)
{
    links_free(links);
    g_atomic_int_add(&((struct prober *)prober)->closing, -1);
}

void prober_discard(struct prober *prober, struct links *links)
{
    if (!links)
        return;
    if (g_once_init_enter(&prober->closers))
        g_once_init_leave(&prober->closers,
                          g_thread_pool_new(close_links, prober, CLOSING_THREADS, FALSE, NULL));
    g_atomic_int_inc(&prober->closing);
    g_thread_pool_push(prober->closers, links, NULL);
}

bool prober_is_behind(const struct prober *prober)
{
    return g_atomic_int_get(&prober->closing) >= CLOSING_MAX;
}
