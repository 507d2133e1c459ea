#include "collect/job_probes.h"

#include "base/log.h"
#include "collect/lock.h"
#include "proc/pagemap.h"

/* A program that is not Python may load it later, so the attach is retried after half of the process's age.
 */
#define RETRY_US_MIN 500
#define RETRY_US_MAX (2LL * G_USEC_PER_SEC)
#define CLOSING_LINKS_WAIT_US 20000
/* How long a new program is given to load its libraries, before the user is told that it is not Python. */
#define LOADING_US (G_USEC_PER_SEC * 6 / 10)

/* Listing the mappings delays the process's own calls of mmap, so it gets a small share of the time. */
static const struct duty_limit library_listing_limit = {.idle_ratio = 4, .idle_us_max = 80000};

static bool is_running(const struct job_context *context, const struct image *image)
{
    return bpf_handle_image_is_running(context->bpf, image->slot, image->number);
}

gint64 job_probes_libraries_due_us(const struct job_process *proc)
{
    return proc->has_new_libraries ? duty_cycle_due_us(proc->library_listing, library_listing_limit)
                                   : G_MAXINT64;
}

static void discover_torch(const struct job_context *context, const struct image *image, struct torch *torch,
                           struct probes *probes)
{
    g_autoptr(GError) unreadable = NULL, error = NULL;
    g_autoptr(GPtrArray) modules = modules_find(context->torch_finder, image->process, &unreadable, &error);
    scoped(sites) sites = modules && modules->len ? torch_examine(torch, image->process, modules) : NULL;
    if (sites && sites->cold->len && !probes->gpu)
        attach_gpu_probes(context->attach, image, probes, sites->cold, &error);
    if ((error || (unreadable && !sites)) && process_has_memory(image->process)) {
        g_autofree char *text =
            g_strdup_printf("GPU memory may be missed: %s", error ? error->message : unreadable->message);
        message_queue_warn_once(context->messages, text);
    }
}

void job_probes_refresh_libraries(struct job *job, struct job_process *proc)
{
    const struct job_context *context = job_context(job);
    g_assert(proc->is_pinned);
    proc->has_new_libraries = false;
    if (!proc->probes.cold || proc->state != IMAGE_RUNNING)
        return;
    gint64 started_us = g_get_monotonic_time();
    struct torch torch = proc->torch;
    struct probes probes = proc->probes;
    {
        COLLECT_UNLOCKED();
        if (context->torch_finder && !(probes.gpu && torch.state >= TORCH_WITH_CUDA))
            discover_torch(context, proc->image, &torch, &probes);
        if (proc->code_map)
            unwinder_refresh_map(context->unwinder, proc->code_map);
    }
    proc->torch = torch;
    proc->probes.gpu = probes.gpu;
    proc->library_listing = duty_cycle_since(started_us);
}

void job_probes_thin(struct job *job, struct job_process *proc)
{
    const struct job_context *context = job_context(job);
    g_assert(proc->is_pinned);
    if (!attach_shim_is_too_dense(context->attach, &proc->probes))
        return;
    struct probes probes = proc->probes;
    {
        COLLECT_UNLOCKED();
        attach_thin_shim(context->attach, &probes);
    }
    proc->probes.shim_density = probes.shim_density;
}

static bool find_python(struct job *job, struct job_process *proc, GError **error)
{
    struct attach_plan *plan;
    char *package;
    {
        COLLECT_UNLOCKED();
        plan = attach_plan_open(job_context(job)->finder, proc->image->process, error);
        if (!plan)
            return false;
        package = image_read_console_package(proc->image);
    }
    image_set_console_package(proc->image, package);
    job_set_plan(job, proc, plan);
    return true;
}

/* Returns false without an error if the process ended meanwhile. */
static bool attach(struct job *job, struct job_process *proc, GError **error)
{
    const struct job_context *context = job_context(job);
    const struct image *image = proc->image;
    /* The plan is set first, because the recorder needs it for the first event that a probe sends. */
    if ((!image->plan && !find_python(job, proc, error)) || proc->state != IMAGE_RUNNING)
        return false;
    if (job_process_is_top(proc) || proc->is_named)
        bpf_handle_slot(context->bpf, image->slot)->final_read_image = image->number;
    struct probes probes = NO_PROBES;
    bool with_allocators = proc->tracking.is_wanted;
    {
        COLLECT_UNLOCKED();
        if (!attach_probes(context->attach, image, &probes, with_allocators, error))
            return false;
    }
    proc->probes = probes;
    if (proc->accounts) {
        page_tracker_track_heap(proc->accounts->tracker);
        if (!with_allocators)
            recorder_pause(context->recorder, proc->accounts, 1);
        if (probes.shim && shim_info(probes.shim).sees_objects)
            page_tracker_sample_objects(proc->accounts->tracker);
    }
    job_probes_refresh_libraries(job, proc);
    return true;
}

/* Warns of what the probes in this process will miss, or will cost. */
static void warn_of_caveats(struct message_queue *messages, const struct job_process *proc)
{
    const struct attach_plan *plan = proc->image->plan;
    const struct shim *shim = proc->probes.shim;
    for (guint i = 0; !shim && i < plan->sites->caveats->len; i++)
        message_queue_warn_once(messages, plan->sites->caveats->pdata[i]);
    if (shim && shim_info(shim).misses_objects)
        message_queue_warn_once(messages,
                                "Python's usual object allocator is not in use, so its objects are shown as "
                                "[other pages]; start it with PYTHONMALLOC=malloc to see each one");
    if (!pagemap_shows_frames())
        message_queue_warn_once(
            messages, "without CAP_SYS_ADMIN the kernel hides which pages are shared, so pages that "
                      "were only read count as memory, and a copied page that a later fork shares is "
                      "missed");
    if (plan->has_glibc && !plan->main_arena.address)
        message_queue_warn_once(messages,
                                "this glibc's free lists were not found, so freed memory that malloc "
                                "keeps will be shown as unexplained");
}

static void announce(struct job *job, const struct job_process *proc)
{
    const struct job_context *context = job_context(job);
    struct message_queue *messages = context->messages;
    struct job_status status = job_status(job);
    const struct image *image = proc->image;
    if (proc->is_named && proc->was_python)
        message_queue_post(messages, "note: the target ran exec; its earlier memory is gone, and the new "
                                     "program's first moments were missed");
    else if (job_process_is_top(proc) && proc->state == IMAGE_RUNNING && status.ending != IMAGE_RUNNING)
        message_queue_post(messages,
                           "note: the last Python program has ended, and the results now follow the next");
    bool is_announced = proc->is_named || (!status.is_recording && !context->has_cgroups);
    if (is_announced && proc->probes.shim)
        message_queue_post(messages, "injected allocator hooks into process %u, which was paused for %.1f ms",
                           image->start.pid, 1000 * shim_info(proc->probes.shim).paused_seconds);
    if (is_announced)
        message_queue_post(messages, "attached to process %u (CPython %s)", image->start.pid,
                           image->python.layout->name);
    warn_of_caveats(messages, proc);
}

static void retry_later(struct job *job, struct job_process *proc, gint64 now_us, bool had_time_to_load)
{
    gint64 age_us = now_us - (gint64)proc->image->start.time_ns / 1000;
    proc->attach_us = now_us + CLAMP(age_us / 2, RETRY_US_MIN, RETRY_US_MAX);
    if (had_time_to_load && proc->is_named && proc->was_python && job_status(job).ending != IMAGE_RUNNING)
        message_queue_warn_once(
            job_context(job)->messages,
            "the target ran exec and is not Python now; until it is, results stay as of that exec");
}

void job_probes_attach(struct job *job, struct job_process *proc)
{
    const struct job_context *context = job_context(job);
    const struct image *image = proc->image;
    g_assert(proc->is_pinned && !proc->probes.cold);
    gint64 started_us = g_get_monotonic_time();
    bool had_time_to_load = proc->attach_us > (gint64)image->start.time_ns / 1000 + LOADING_US;
    proc->attach_us = 0;
    if (attach_is_behind(context->attach)) {
        proc->attach_us = started_us + CLOSING_LINKS_WAIT_US;
        return;
    }
    g_autoptr(GError) error = NULL;
    if (is_running(context, image) && attach(job, proc, &error)) {
        log_info("probed process %u in %.1f ms", image->start.pid,
                 (double)(g_get_monotonic_time() - started_us) / 1000);
        announce(job, proc);
        job_note_attached(job, proc);
        return;
    }
    if (!error || !is_running(context, image) || !process_has_memory(image->process) ||
        error_is(error, ERROR_NO_PROCESS))
        return;
    log_debug("did not attach: %s", error->message);
    if (error_is(error, ERROR_NOT_PYTHON)) {
        retry_later(job, proc, started_us, had_time_to_load);
    } else if (proc->is_named && !job_has_error(job)) {
        job_set_error(job, g_steal_pointer(&error));
    } else {
        g_autofree char *text = g_strdup_printf("%s; until then its heap has no stacks", error->message);
        message_queue_warn_once(context->messages, text);
    }
}

/* Perf links end with the thread that they were made for, and are made again for another thread. */
static char *relink(struct job *job, struct job_process *proc)
{
    const struct job_context *context = job_context(job);
    bpf_handle_count_loss(context->bpf, KERNEL_LOST_CALL);
    bool with_allocators = proc->probes.hot != NULL;
    attach_unlink(context->attach, proc->image, &proc->probes);
    struct probes probes = proc->probes;
    g_autoptr(GError) error = NULL;
    {
        COLLECT_UNLOCKED();
        attach_relink(context->attach, proc->image, &probes, with_allocators, &error);
    }
    proc->probes = probes;
    if (error && proc->state == IMAGE_RUNNING) {
        proc->tracking.is_wanted = false;
        job_process_pause(context, proc);
    }
    job_probes_refresh_libraries(job, proc);
    return g_strdup_printf(
        "the probes of process %d ended with a thread that exited, so blocks that it freed "
        "meanwhile still show as live; %s",
        proc->image->process->pid, error ? error->message : "they are back in");
}

static void repair_links(struct job *job, struct job_process *proc)
{
    /* The kernel finds a multi link's process through the main thread whenever a probe site changes. */
    g_autofree char *text =
        attach_links_to_threads(job_context(job)->attach)
            ? relink(job, proc)
            : g_strdup_printf("the main thread of process %d has exited, so its probes can drop out when "
                              "another process ends; attach again",
                              proc->image->process->pid);
    message_queue_warn_once(job_context(job)->messages, text);
}

void job_probes_check(struct job *job, struct job_process *proc)
{
    const struct job_context *context = job_context(job);
    const struct process *process = proc->image->process;
    g_assert(proc->is_pinned);
    if (!proc->probes.cold)
        return;
    struct probes probes = proc->probes;
    struct torch torch = proc->torch;
    bool has_lost_thread, shim_is_broken;
    {
        COLLECT_UNLOCKED();
        has_lost_thread = process_live_thread(process) != probes.thread && process_has_memory(process);
        shim_is_broken = probes.shim && !shim_is_intact(probes.shim) && process_has_memory(process);
        torch_check_backend(&torch, process);
    }
    proc->torch = torch;
    if (torch.state >= TORCH_TOO_OLD)
        message_queue_warn_once(context->messages, torch_no_data_reason(torch.state));
    /* One failed check is not enough, because it can catch a table while tracemalloc is copying it. */
    if (shim_is_broken && proc->shim_was_broken) {
        g_autofree char *text = g_strdup_printf("process %d has replaced an allocator that --inject had "
                                                "hooked, so its blocks and their frees may "
                                                "be missed from now on; attach again",
                                                process->pid);
        message_queue_warn_once(context->messages, text);
    }
    proc->shim_was_broken = shim_is_broken;
    if (has_lost_thread && is_running(context, proc->image))
        repair_links(job, proc);
}
