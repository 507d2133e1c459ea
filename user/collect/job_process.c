#include "collect/job_process.h"

#include "proc/identity.h"
#include "proc/pagemap.h"

/* A program that is not Python may yet load it, so it is looked at again, ever less often. */
#define RETRY_US_MIN 500
#define RETRY_US_MAX (2LL * G_USEC_PER_SEC)
#define BEHIND_WAIT_US 20000
#define DYING_US (2LL * G_USEC_PER_SEC)
#define DYING_POLL_US 1000
/* Listing the mappings holds up the process's own calls of mmap, so it gets a small part of the time. */
#define LISTING_COOLDOWN_FACTOR 4

static bool is_current(const struct job_context *context, uint32_t slot, uint32_t number)
{
    const volatile struct watched_process *process = bpf_handle_slot(context->bpf, slot);
    return process->image == number && process->state == IMAGE_RUNNING;
}

struct job_process *job_process_new(const struct job_context *context, uint32_t number, uint32_t slot,
                                    struct image_start start, const struct job_process *source)
{
    pid_t pid = (pid_t)start.pid;
    g_autoptr(GError) error = NULL;
    struct process *process = is_current(context, slot, number) ? process_open(pid, &error) : NULL;
    /* Checked again, which proves that what was opened is this image and no successor. */
    if (!is_current(context, slot, number))
        g_clear_pointer(&process, process_free);
    else if (error && (error_is(error, ERROR_FAILED) || error_is(error, ERROR_DENIED)))
        message_queue_warn_once(context->messages, error->message);

    bool is_exec = start.cause == STARTED_BY_EXEC;
    struct job_process *proc = g_new(struct job_process, 1);
    *proc = (struct job_process){
        .image = image_new(number, slot, start, process ? process : process_gone(pid),
                           source ? source->image : NULL),
        .probes = NO_PROBES,
        .state = start.cause == STARTED_BY_VFORK ? IMAGE_BORROWING : IMAGE_RUNNING,
        .is_named = source && is_exec && source->is_named,
        .is_found = source && is_exec && source->is_found,
        .ancestor = !source                                     ? 0
                    : is_exec || source->state != IMAGE_RUNNING ? source->ancestor
                                                                : source->image->number,
        .has_python_ancestor = source && (source->has_python_ancestor || (!is_exec && source->image->plan)),
        .was_python = source && is_exec && (source->was_python || source->image->plan),
        .retry_us = process ? g_get_monotonic_time() : 0,
    };
    return proc;
}

void job_process_free(const struct job_context *context, struct job_process *proc)
{
    job_process_unprobe(context, proc);
    job_process_close_accounts(context, proc);
    image_free(proc->image);
    g_free(proc);
}

static char *with_identity(const char *label, const struct image *image)
{
    g_autofree char *container = container_of(image->cgroups);
    GString *text = g_string_new(label);
    g_string_truncate(text, text->len - 1);
    if (image->rank >= 0)
        g_string_append_printf(text, ", rank %" G_GINT64_FORMAT, image->rank);
    if (*container)
        g_string_append_printf(text, ", container %s", container);
    return g_string_free(g_string_append_c(text, ']'), FALSE);
}

static char *label_of(const struct job_context *context, const struct job_process *proc, bool has_ended)
{
    g_autofree char *name = image_name(proc->image);
    bool is_merged = context->merges_workers && !proc->is_named && !proc->is_found;
    if (has_ended && !is_merged)
        return g_strdup_printf("[process %s, ended]", name);
    g_autofree char *label = image_label(proc->image, is_merged);
    return context->has_cgroups && !is_merged ? with_identity(label, proc->image) : g_steal_pointer(&label);
}

void job_process_open_accounts(const struct job_context *context, struct job_process *proc,
                               const struct job_process *source)
{
    if (proc->state != IMAGE_RUNNING)
        return;
    g_autofree char *label = label_of(context, proc, false);
    proc->accounts = recorder_open_accounts(context->recorder, proc->image, label);
    if (proc->image->start.cause == STARTED_BY_FORK && source && source->accounts)
        page_tracker_inherit(proc->accounts->tracker, source->accounts->tracker, proc->image->start.time_ns);
}

void job_process_close_accounts(const struct job_context *context, struct job_process *proc)
{
    if (!proc->accounts)
        return;
    g_autofree char *successor = label_of(context, proc, true);
    recorder_close_accounts(context->recorder, g_steal_pointer(&proc->accounts), successor);
}

bool job_process_is_top(const struct job_process *proc)
{
    return proc->image->plan && !proc->has_python_ancestor;
}

void job_process_note_libraries(struct job_process *proc)
{
    proc->libraries_us = MAX(proc->cooldown_us, 1);
}

static void discover_torch(const struct job_context *context, struct job_process *proc)
{
    const struct process *process = proc->image->process;
    g_autoptr(GError) unreadable = NULL, error = NULL;
    g_autoptr(GPtrArray) modules = modules_find(context->torch_finder, process, &unreadable, &error);
    scoped(sites) sites = modules && modules->len ? torch_examine(&proc->torch, process, modules) : NULL;
    if (sites && sites->cold->len && !proc->probes.gpu)
        attach_gpu_probes(context->attach, proc->image, &proc->probes, sites->cold, &error);
    if ((error || (unreadable && !sites)) && process_has_memory(process)) {
        g_autofree char *text =
            g_strdup_printf("GPU memory may be missed: %s", error ? error->message : unreadable->message);
        message_queue_warn_once(context->messages, text);
    }
}

void job_process_discover_libraries(const struct job_context *context, struct job_process *proc)
{
    gint64 started_us = g_get_monotonic_time();
    proc->libraries_us = 0;
    if (!proc->probes.cold)
        return;
    if (context->torch_finder && !(proc->probes.gpu && proc->torch.state >= TORCH_WITH_CUDA))
        discover_torch(context, proc);
    if (proc->accounts->code)
        code_map_refresh(proc->accounts->code);
    proc->cooldown_us =
        started_us + (LISTING_COOLDOWN_FACTOR + 1) * MIN(g_get_monotonic_time() - started_us, BEHIND_WAIT_US);
}

static bool probe(const struct job_context *context, struct job_process *proc, GError **error)
{
    struct image *image = proc->image;
    if (!image->plan) {
        struct attach_plan *plan = attach_plan_open(context->finder, image->process, error);
        if (!plan)
            return false;
        image_set_plan(image, plan);
    }
    if (job_process_is_top(proc) || proc->is_named)
        bpf_handle_slot(context->bpf, image->slot)->lasting_image = image->number;
    if (!attach_probes(context->attach, image, &proc->probes, error))
        return false;
    page_tracker_set_heap_tracked(proc->accounts->tracker, true);
    if (proc->probes.shim && shim_info(proc->probes.shim).sees_objects)
        page_tracker_sample_objects(proc->accounts->tracker);
    job_process_discover_libraries(context, proc);
    return true;
}

bool job_process_try_probing(const struct job_context *context, struct job_process *proc, GError **error)
{
    const struct image *image = proc->image;
    gint64 now = g_get_monotonic_time();
    proc->retry_us = 0;
    if (attach_is_behind(context->attach)) {
        proc->retry_us = now + BEHIND_WAIT_US;
        return false;
    }
    g_autoptr(GError) failure = NULL;
    if (is_current(context, image->slot, image->number) && probe(context, proc, &failure))
        return true;
    if (!is_current(context, image->slot, image->number) || !process_has_memory(image->process) ||
        error_is(failure, ERROR_NO_PROCESS))
        return false;
    if (error_is(failure, ERROR_NOT_PYTHON))
        proc->retry_us =
            now + CLAMP((now - (gint64)image->start.time_ns / 1000) / 2, RETRY_US_MIN, RETRY_US_MAX);
    else
        g_propagate_error(error, g_steal_pointer(&failure));
    return false;
}

void job_process_tell_caveats(const struct job_context *context, const struct job_process *proc)
{
    const struct attach_plan *plan = proc->image->plan;
    const struct shim *shim = proc->probes.shim;
    for (guint i = 0; !shim && i < plan->sites->caveats->len; i++)
        message_queue_warn_once(context->messages, plan->sites->caveats->pdata[i]);
    if (shim && shim_info(shim).misses_objects)
        message_queue_warn_once(context->messages,
                                "Python's usual object allocator is not in use, so its objects are shown as "
                                "[other pages]; start it with PYTHONMALLOC=malloc to see each one");
    if (!pagemap_shows_frames())
        message_queue_warn_once(
            context->messages,
            "without CAP_SYS_ADMIN the kernel hides which pages are the same, so pages that were "
            "only read count as memory, and a copy that a later fork shares is missed");
    if (plan->has_glibc && !plan->main_arena.address)
        message_queue_warn_once(
            context->messages,
            "this glibc's free lists were not found, so what it keeps will be unexplained");
}

/* Twice running, since a table can be caught while tracemalloc is copying it. */
static void check_shim(const struct job_context *context, struct job_process *proc)
{
    const struct process *process = proc->image->process;
    bool is_broken = proc->probes.shim && !shim_is_intact(proc->probes.shim) && process_has_memory(process);
    if (is_broken && proc->shim_was_broken) {
        g_autofree char *text = g_strdup_printf(
            "process %d has replaced an allocator that led to the gate, so its blocks and their frees may be "
            "missed from now on; attach again",
            process->pid);
        message_queue_warn_once(context->messages, text);
    }
    proc->shim_was_broken = is_broken;
}

static char *repair_links(const struct job_context *context, struct job_process *proc)
{
    pid_t pid = proc->image->process->pid;
    /* The kernel finds the memory of a multi link through the main thread, whenever a site changes. */
    if (!attach_links_to_threads(context->attach))
        return g_strdup_printf("the main thread of process %d has exited, so its probes can drop out when "
                               "another process ends; attach again",
                               pid);
    bpf_handle_count_loss(context->bpf, KERNEL_LOST_CALL);
    g_autoptr(GError) error = NULL;
    if (!attach_relink(context->attach, proc->image, &proc->probes, &error))
        job_process_unprobe_allocators(context, proc);
    job_process_discover_libraries(context, proc);
    return g_strdup_printf("the probes of process %d went with a thread that exited, so blocks that it freed "
                           "meanwhile still show; %s",
                           pid, error ? error->message : "they are back in");
}

static void check_links(const struct job_context *context, struct job_process *proc)
{
    const struct image *image = proc->image;
    if (!proc->probes.cold || process_live_thread(image->process) == proc->probes.thread ||
        !process_has_memory(image->process) || !is_current(context, image->slot, image->number))
        return;
    g_autofree char *text = repair_links(context, proc);
    message_queue_warn_once(context->messages, text);
}

void job_process_check_probes(const struct job_context *context, struct job_process *proc)
{
    check_links(context, proc);
    check_shim(context, proc);
    torch_check_backend(&proc->torch, proc->image->process);
    if (proc->torch.state >= TORCH_TOO_OLD)
        message_queue_warn_once(context->messages, torch_no_data_reason(proc->torch.state));
}

void job_process_unprobe_allocators(const struct job_context *context, struct job_process *proc)
{
    bpf_handle_slot(context->bpf, proc->image->slot)->enabled_image = 0;
    page_tracker_set_heap_tracked(proc->accounts->tracker, false);
    attach_discard_links(context->attach, g_steal_pointer(&proc->probes.hot));
}

/*
 * To take a breakpoint out, the kernel charges a page to the process's cgroup while it holds the lock on its
 * mappings. In a full cgroup that keeps the victim from exiting, until the OOM killer takes another. Even
 * asking whether it has memory could keep that past its exit, so the exit is awaited first.
 */
static void await_end_of_memory(const struct process *process)
{
    gint64 deadline_us = g_get_monotonic_time() + DYING_US;
    while ((!process_has_exited(process) || process_has_memory(process)) &&
           g_get_monotonic_time() < deadline_us)
        g_usleep(DYING_POLL_US);
}

void job_process_unprobe(const struct job_context *context, struct job_process *proc)
{
    if (proc->was_oom_killed && proc->probes.cold)
        await_end_of_memory(proc->image->process);
    proc->retry_us = 0;
    attach_remove_probes(context->attach, &proc->probes);
}
