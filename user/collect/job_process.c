#include "collect/job_process.h"

#include "collect/lock.h"
#include "proc/identity.h"

struct job_process *job_process_new(const struct job_context *context, uint32_t number, uint32_t slot,
                                    struct image_start start, const struct job_process *source)
{
    assert_collect_locked();
    pid_t pid = (pid_t)start.pid;
    g_autoptr(GError) error = NULL;
    struct process *process =
        bpf_handle_image_is_running(context->bpf, slot, number) ? process_open(pid, &error) : NULL;
    /* The second check proves that no exec or exit came before the process was opened. */
    if (!bpf_handle_image_is_running(context->bpf, slot, number))
        g_clear_pointer(&process, process_free);
    else if (error && (error_is(error, ERROR_FAILED) || error_is(error, ERROR_DENIED)))
        message_queue_warn_once(context->messages, error->message);

    bool is_exec = start.cause == STARTED_BY_EXEC;
    struct job_process *proc = g_new(struct job_process, 1);
    *proc = (struct job_process){
        .image = image_new(number, slot, start, process ? process : process_new_unopened(pid),
                           source ? source->image : NULL),
        .probes = NO_PROBES,
        .tracking.is_wanted = !context->is_tracking_paused,
        .state = start.cause == STARTED_BY_VFORK ? IMAGE_VFORK_CHILD : IMAGE_RUNNING,
        .is_named = source && is_exec && source->is_named,
        .is_found = source && is_exec && source->is_found,
        .ancestor = !source                                     ? 0
                    : is_exec || source->state != IMAGE_RUNNING ? source->ancestor
                                                                : source->image->number,
        .has_python_ancestor = source && (source->has_python_ancestor || (!is_exec && source->image->plan)),
        .was_python = source && is_exec && (source->was_python || source->image->plan),
        .attach_us = process ? g_get_monotonic_time() : 0,
    };
    if (context->unwinder && process)
        proc->code_map =
            unwinder_open_map(context->unwinder, proc->image, &bpf_handle_slot(context->bpf, slot)->unloads);
    return proc;
}

void job_process_free(const struct job_context *context, struct job_process *proc)
{
    g_assert(!proc->is_pinned);
    job_process_unprobe(context, proc);
    unwinder_close_map(context->unwinder, proc->code_map);
    job_process_close_accounts(context, proc);
    image_free(proc->image);
    g_free(proc);
}

/* Adds the rank and the container inside the closing bracket of the label. */
static char *with_identity(const char *label, const struct image *image)
{
    g_autofree char *container = container_id_of(image->cgroups);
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

uint32_t job_process_pool_bytes(const struct job_process *proc)
{
    const struct attach_plan *plan = proc->image->plan;
    const struct shim *shim = proc->probes.shim;
    bool sees_pools = plan && (shim ? shim_info(shim).sees_objects : plan->sites->sees_pools);
    return sees_pools ? plan->python.layout->frames.pool_bytes : 0;
}

void job_process_pause(const struct job_context *context, struct job_process *proc)
{
    assert_collect_locked();
    g_assert(proc->state == IMAGE_RUNNING);
    bpf_handle_set_enabled_image(context->bpf, proc->image->slot, 0);
    recorder_pause(context->recorder, proc->accounts, proc->tracking.slowdown);
    attach_discard_links(context->attach, g_steal_pointer(&proc->probes.hot));
}

void job_process_unprobe(const struct job_context *context, struct job_process *proc)
{
    assert_collect_locked();
    proc->attach_us = 0;
    if (!proc->is_pinned)
        attach_remove_probes(context->attach, &proc->probes, proc->was_oom_killed ? proc->image : NULL);
}
