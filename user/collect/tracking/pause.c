#include "collect/tracking/pause.h"

#include "base/log.h"
#include "collect/lock.h"
#include "collect/tracking/block_check.h"

/* The blocks are read twice before a pause, this far apart, to find the words that change while they live. */
#define BETWEEN_READINGS_US 250000

gint64 pause_due_us(const struct job_process *proc)
{
    if (!proc->probes.cold || !proc->accounts || proc->probes.shim)
        return G_MAXINT64;
    if (proc->accounts->is_paused)
        return proc->tracking.is_wanted ? 0 : G_MAXINT64;
    return proc->tracking.is_wanted ? G_MAXINT64 : proc->tracking.pause_us;
}

static bool is_running(const struct job_process *proc)
{
    return proc->state == IMAGE_RUNNING && proc->accounts;
}

static void check_blocks(struct job *job, struct job_process *proc)
{
    g_autoptr(GArray) checks = block_checks_list(proc->accounts, true);
    {
        COLLECT_UNLOCKED();
        block_checks_read(checks, proc->image->process);
    }
    if (is_running(proc) && block_checks_apply(checks, proc->accounts, NULL))
        recorder_request_resync(job_context(job)->recorder);
}

static void resume(struct job *job, struct job_process *proc)
{
    const struct job_context *context = job_context(job);
    struct probes probes = proc->probes;
    g_autoptr(GError) error = NULL;
    {
        COLLECT_UNLOCKED();
        attach_allocator_probes(context->attach, proc->image, &probes, &error);
    }
    proc->probes = probes;
    if (probes.hot && is_running(proc)) {
        recorder_resume(proc->accounts, proc->tracking.is_burst);
        bpf_handle_set_enabled_image(context->bpf, proc->image->slot, proc->image->number);
        return;
    }
    proc->tracking.is_wanted = false;
    if (is_running(proc) && process_has_memory(proc->image->process)) {
        g_autofree char *text = g_strdup_printf("%s; until then its heap growth has no line", error->message);
        message_queue_warn_once(context->messages, text);
    }
}

void pause_follow_request(struct job *job, struct job_process *proc)
{
    g_assert(proc->is_pinned);
    if (proc->tracking.is_wanted)
        proc->tracking.pause_us = 0;
    if (!is_running(proc) || pause_due_us(proc) > g_get_monotonic_time())
        return;
    if (proc->accounts->is_paused) {
        resume(job, proc);
        return;
    }
    check_blocks(job, proc);
    if (!proc->tracking.pause_us) {
        proc->tracking.pause_us = g_get_monotonic_time() + BETWEEN_READINGS_US;
    } else if (is_running(proc)) {
        job_process_pause(job_context(job), proc);
        log_debug("paused the tracking of process %u", proc->image->start.pid);
    }
}
