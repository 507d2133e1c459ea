#include "probe/attach.h"

#include "base/blocking.h"
#include "probe/uretprobe_check.h"

/* Each close waits for an RCU grace period, and closes on different threads can share one. */
#define CLOSING_THREADS 32
#define CLOSING_MAX 128
/* An exec from another thread ends the main thread first, so a process this young may just be in an exec. */
#define EXEC_US (G_USEC_PER_SEC / 2)
#define VICTIM_TIMEOUT_US (2LL * G_USEC_PER_SEC)
#define VICTIM_POLL_US 1000

struct attach_state {
    struct bpf_handle *bpf;
    struct bpf_settings settings;
    bool withholds_allocator_probes;
    struct uretprobe_check safety;
    GMutex closers_lock;
    /* The pool is made at first use, so that a command can be forked while there is only one thread. */
    GThreadPool *closers;
    gint closing; /* how many sets of links the pool has not closed yet */
};

struct discarded_links {
    struct uprobe_links *links;
    struct image *oom_victim; /* a reference, or NULL */
};

struct attach_state *attach_state_new(struct bpf_handle *bpf, struct bpf_settings settings)
{
    struct attach_state *attach = g_new(struct attach_state, 1);
    *attach = (struct attach_state){bpf, settings,
                                    .withholds_allocator_probes = g_getenv("PYHEAPBPF_NO_ALLOCATOR_PROBES")};
    g_mutex_init(&attach->closers_lock);
    return attach;
}

void attach_await_closing(struct attach_state *attach)
{
    assert_may_block();
    if (attach->closers)
        g_thread_pool_free(g_steal_pointer(&attach->closers), FALSE, TRUE);
}

void attach_state_free(struct attach_state *attach)
{
    if (!attach)
        return;
    attach_await_closing(attach);
    g_mutex_clear(&attach->closers_lock);
    g_free(attach);
}

static bool prepare_to_inject(const struct image *image, struct probes *probes, GError **error)
{
    const struct process *process = image->process;
    if (!interpreter_has_started(&image->python) || ptrace_stop_tracer(process) == getpid() ||
        process_shares_parent_memory(process))
        return fail_as(error, ERROR_NOT_PYTHON, "process %d has not started Python yet", process->pid);
    probes->lock = shim_lock(process, false, error);
    probes->shim = probes->lock >= 0 ? shim_install(image->plan->shim_plan, process, error) : NULL;
    return probes->shim != NULL;
}

/* A uprobe on one of the shim's jump patches would crash the process. */
static bool check_no_shim(const struct attach_plan *plan, const struct process *process, GError **error)
{
    return !shim_is_installed(plan->shim_plan, process) ||
           fail(error,
                "process %d still has the allocator hooks of an earlier --inject; give --inject again, or "
                "first run "
                "`pyheapbpf detach -p %d`",
                process->pid, process->pid);
}

bool check_can_read(const struct bpf_handle *bpf, const struct attach_plan *plan,
                    const struct process *process, GError **error)
{
    scoped_fd lock = shim_lock(process, true, error);
    return lock >= 0 && check_no_shim(plan, process, error) &&
           uretprobe_check_process(&(struct uretprobe_check){0}, bpf_handle_probe_programs(bpf), process,
                                   error);
}

static bool prepare_to_read(struct attach_state *attach, const struct image *image, struct probes *probes,
                            GError **error)
{
    const struct process *process = image->process;
    probes->lock = shim_lock(process, true, error);
    return probes->lock >= 0 &&
           (image->start.cause != STARTED_BEFORE_ATTACH || check_no_shim(image->plan, process, error)) &&
           uretprobe_check_process(&attach->safety, bpf_handle_probe_programs(attach->bpf), process, error);
}

static GArray *shim_sites(const struct image *image, const struct shim *shim)
{
    struct probe_site site = {shim_info(shim).file, shim_site_offset(image->slot),
                              (union site_info){{.role = PROBE_SHIM}}.bits, AT_CALL};
    return g_array_append_val(g_array_new(FALSE, FALSE, sizeof(site)), site);
}

bool attach_allocator_probes(const struct attach_state *attach, const struct image *image,
                             struct probes *probes, GError **error)
{
    g_assert(!probes->hot);
    g_autoptr(GArray) hot =
        probes->shim ? shim_sites(image, probes->shim) : g_array_ref(image->plan->sites->hot);
    bpf_handle_slot(attach->bpf, image->slot)->tracking_round++;
    probes->hot = uprobe_links_attach(bpf_handle_probe_programs(attach->bpf), probes->thread, hot,
                                      probe_cookie(image->number, image->slot, (union site_info){0}), error);
    return probes->hot != NULL;
}

static bool add_links(const struct attach_state *attach, const struct image *image, struct probes *probes,
                      bool with_allocators, GError **error)
{
    const struct probe_programs *programs = bpf_handle_probe_programs(attach->bpf);
    const struct sites *sites = image->plan->sites;
    uint64_t cookie = probe_cookie(image->number, image->slot, (union site_info){0});
    g_autoptr(GArray) cold = g_array_copy(sites->cold);
    if (attach->settings.unwinds || attach->settings.watches_gpus)
        g_array_append_vals(cold, sites->loader->data, sites->loader->len);
    probes->cold = uprobe_links_attach(programs, probes->thread, cold, cookie, error);
    if (!probes->cold)
        return false;
    bpf_handle_slot(attach->bpf, image->slot)->probed_image = image->number;
    if (!with_allocators)
        return true;
    if (!attach_allocator_probes(attach, image, probes, error))
        return false;
    bpf_handle_set_enabled_image(attach->bpf, image->slot, image->number);
    probes->shim_density = bpf_handle_block_density(attach->bpf);
    return !probes->shim || shim_enable(probes->shim, image->slot, attach->settings.sample_interval,
                                        probes->shim_density, error);
}

bool attach_shim_is_too_dense(const struct attach_state *attach, const struct probes *probes)
{
    return probes->shim && probes->shim_density > bpf_handle_block_density(attach->bpf);
}

void attach_thin_shim(const struct attach_state *attach, struct probes *probes)
{
    assert_may_block();
    uint32_t density = bpf_handle_block_density(attach->bpf);
    if (shim_set_density(probes->shim, density))
        probes->shim_density = density;
}

bool attach_gpu_probes(struct attach_state *attach, const struct image *image, struct probes *probes,
                       const GArray *sites, GError **error)
{
    probes->gpu = uprobe_links_attach(bpf_handle_probe_programs(attach->bpf), probes->thread, sites,
                                      probe_cookie(image->number, image->slot, (union site_info){0}), error);
    return probes->gpu != NULL;
}

bool attach_links_to_threads(const struct attach_state *attach)
{
    return bpf_handle_probe_programs(attach->bpf)->kind == LINK_PERF;
}

static bool attach_all(struct attach_state *attach, const struct image *image, struct probes *probes,
                       bool with_allocators, GError **error)
{
    volatile struct process_slot *slot = bpf_handle_slot(attach->bpf, image->slot);
    if (slot->described_image != image->number) {
        slot->python = attach_plan_description(image->plan);
        slot->described_image = image->number;
    }
    pid_t pid = image->process->pid;
    probes->thread = process_live_thread(image->process);
    bool may_be_in_exec = g_get_monotonic_time() - (gint64)image->start.time_ns / 1000 < EXEC_US;
    if (probes->thread != pid && !attach_links_to_threads(attach))
        return fail_as(error, may_be_in_exec ? ERROR_NOT_PYTHON : ERROR_FAILED,
                       "the main thread of process %d has exited; name it too, with -p %d", pid, pid);
    return (attach->settings.injects ? prepare_to_inject(image, probes, error)
                                     : prepare_to_read(attach, image, probes, error)) &&
           add_links(attach, image, probes, with_allocators && !attach->withholds_allocator_probes, error);
}

bool attach_probes(struct attach_state *attach, const struct image *image, struct probes *probes,
                   bool with_allocators, GError **error)
{
    assert_may_block();
    if (attach_all(attach, image, probes, with_allocators, error))
        return true;
    attach_remove_probes(attach, probes, NULL);
    return false;
}

void attach_unlink(struct attach_state *attach, const struct image *image, struct probes *probes)
{
    bpf_handle_set_enabled_image(attach->bpf, image->slot, 0);
    attach_discard_links(attach, g_steal_pointer(&probes->hot));
    attach_discard_links(attach, g_steal_pointer(&probes->cold));
    attach_discard_links(attach, g_steal_pointer(&probes->gpu));
}

bool attach_relink(struct attach_state *attach, const struct image *image, struct probes *probes,
                   bool with_allocators, GError **error)
{
    g_assert(!probes->hot && !probes->cold);
    probes->thread = process_live_thread(image->process);
    return add_links(attach, image, probes, with_allocators, error);
}

/*
 * To remove a breakpoint, the kernel charges a page to the process's cgroup while it holds the process's
 * mmap_lock. In a full cgroup, that keeps an OOM victim from exiting until the OOM killer has taken a second
 * process. Even asking whether the victim still has memory could keep that memory past its exit, so the exit
 * is awaited first.
 */
static void await_end_of_memory(const struct process *process)
{
    gint64 deadline_us = g_get_monotonic_time() + VICTIM_TIMEOUT_US;
    while ((!process_has_exited(process) || process_has_memory(process)) &&
           g_get_monotonic_time() < deadline_us)
        g_usleep(VICTIM_POLL_US);
}

static void close_links(gpointer pointer, gpointer attach)
{
    g_autofree struct discarded_links *discarded = pointer;
    if (discarded->oom_victim)
        await_end_of_memory(discarded->oom_victim->process);
    uprobe_links_free(discarded->links);
    image_free(discarded->oom_victim);
    g_atomic_int_add(&((struct attach_state *)attach)->closing, -1);
}

static void discard(struct attach_state *attach, struct uprobe_links *links, struct image *oom_victim)
{
    if (!links)
        return;
    struct discarded_links discarded = {links, oom_victim ? image_ref(oom_victim) : NULL};
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&attach->closers_lock);
    if (!attach->closers)
        attach->closers = g_thread_pool_new(close_links, attach, CLOSING_THREADS, FALSE, NULL);
    g_atomic_int_inc(&attach->closing);
    g_thread_pool_push(attach->closers, g_memdup2(&discarded, sizeof(discarded)), NULL);
}

void attach_discard_links(struct attach_state *attach, struct uprobe_links *links)
{
    discard(attach, links, NULL);
}

void attach_remove_probes(struct attach_state *attach, struct probes *probes, struct image *oom_victim)
{
    discard(attach, probes->hot, oom_victim);
    discard(attach, probes->cold, oom_victim);
    discard(attach, probes->gpu, oom_victim);
    shim_free(probes->shim);
    close_fd(&probes->lock);
    *probes = NO_PROBES;
}

bool attach_is_behind(const struct attach_state *attach)
{
    return g_atomic_int_get(&attach->closing) >= CLOSING_MAX;
}
