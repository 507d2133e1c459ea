#include "collect/job_process.h"

#include "proc/pagemap.h"
#include "proc/identity.h"

/* A program that is not Python may yet load it, so it is looked at again, ever less often. */
#define LOOK_US_MIN 500
#define LOOK_US_MAX (2LL * G_USEC_PER_SEC)
#define BEHIND_WAIT_US 20000
#define DYING_US (2LL * G_USEC_PER_SEC)
#define DYING_POLL_US 1000
/* Listing the mappings holds up the process's own calls of mmap, so it gets a small part of the time. */
#define LISTING_REST_FACTOR 4

static bool is_current(const struct member_tools *tools, uint32_t slot, uint32_t number)
{
    const volatile struct watched_process *process = kernel_slot(tools->kernel, slot);
    return process->image == number && process->state == IMAGE_RUNNING;
}

struct member *member_new(const struct member_tools *tools, uint32_t number, uint32_t slot,
                          struct image_start start, const struct member *source)
{
    pid_t pid = (pid_t)start.pid;
    g_autoptr(GError) error = NULL;
    struct process *process = is_current(tools, slot, number) ? process_open(pid, &error) : NULL;
    /* Checked again, which proves that what was opened is this image and no successor. */
    if (!is_current(tools, slot, number))
        g_clear_pointer(&process, process_free);
    else if (error && (error_is(error, ERROR_FAILED) || error_is(error, ERROR_DENIED)))
        notices_warn_once(tools->notices, error->message);

    bool is_exec = start.cause == STARTED_BY_EXEC;
    struct member *member = g_new(struct member, 1);
    *member = (struct member){
        .image = image_new(number, slot, start, process ? process : process_gone(pid),
                           source ? source->image : NULL),
        .probes = NO_PROBES,
        .state = start.cause == STARTED_BY_VFORK ? IMAGE_BORROWING : IMAGE_RUNNING,
        .is_named = source && is_exec && source->is_named,
        .is_found = source && is_exec && source->is_found,
        .ancestor = !source                                     ? 0
                    : is_exec || source->state != IMAGE_RUNNING ? source->ancestor
                                                                : source->image->number,
        .has_python_ancestor =
            source && (source->has_python_ancestor || (!is_exec && source->image->program)),
        .was_python = source && is_exec && (source->was_python || source->image->program),
        .look_us = process ? g_get_monotonic_time() : 0,
    };
    return member;
}

void member_free(const struct member_tools *tools, struct member *member)
{
    member_unprobe(tools, member);
    member_close_books(tools, member);
    image_free(member->image);
    g_free(member);
}

static char *with_whereabouts(const char *label, const struct image *image)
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

static char *label_of(const struct member_tools *tools, const struct member *member, bool has_ended)
{
    g_autofree char *name = image_name(member->image);
    bool is_merged = tools->merges_workers && !member->is_named && !member->is_found;
    if (has_ended && !is_merged)
        return g_strdup_printf("[process %s, ended]", name);
    g_autofree char *label = image_label(member->image, is_merged);
    return tools->has_cgroups && !is_merged ? with_whereabouts(label, member->image)
                                            : g_steal_pointer(&label);
}

void member_open_books(const struct member_tools *tools, struct member *member, const struct member *source)
{
    if (member->state != IMAGE_RUNNING)
        return;
    g_autofree char *label = label_of(tools, member, false);
    member->books = recorder_open_books(tools->recorder, member->image, label);
    if (member->image->start.cause == STARTED_BY_FORK && source && source->books)
        space_inherit(member->books->space, source->books->space, member->image->start.time_ns);
}

void member_close_books(const struct member_tools *tools, struct member *member)
{
    if (!member->books)
        return;
    g_autofree char *heir = label_of(tools, member, true);
    recorder_close_books(tools->recorder, g_steal_pointer(&member->books), heir);
}

bool member_is_top(const struct member *member)
{
    return member->image->program && !member->has_python_ancestor;
}

void member_note_libraries(struct member *member)
{
    member->libraries_us = MAX(member->rested_us, 1);
}

static void look_for_torch(const struct member_tools *tools, struct member *member)
{
    const struct process *process = member->image->process;
    g_autoptr(GError) unreadable = NULL, error = NULL;
    g_autoptr(GPtrArray) modules = modules_find(tools->torch_finder, process, &unreadable, &error);
    scoped(sites) sites = modules && modules->len ? torch_examine(&member->torch, process, modules) : NULL;
    if (sites && sites->cold->len && !member->probes.gpu)
        prober_place_gpu(tools->prober, member->image, &member->probes, sites->cold, &error);
    if ((error || (unreadable && !sites)) && process_has_memory(process)) {
        g_autofree char *text =
            g_strdup_printf("GPU memory may be missed: %s", error ? error->message : unreadable->message);
        notices_warn_once(tools->notices, text);
    }
}

void member_look_at_libraries(const struct member_tools *tools, struct member *member)
{
    gint64 started_us = g_get_monotonic_time();
    member->libraries_us = 0;
    if (!member->probes.cold)
        return;
    if (tools->torch_finder && !(member->probes.gpu && member->torch.state >= TORCH_WITH_CUDA))
        look_for_torch(tools, member);
    if (member->books->code)
        code_map_renew(member->books->code);
    member->rested_us =
        started_us + (LISTING_REST_FACTOR + 1) * MIN(g_get_monotonic_time() - started_us, BEHIND_WAIT_US);
}

static bool probe(const struct member_tools *tools, struct member *member, GError **error)
{
    struct image *image = member->image;
    if (!image->program) {
        struct program *program = program_open(tools->finder, image->process, error);
        if (!program)
            return false;
        image_set_program(image, program);
    }
    if (member_is_top(member) || member->is_named)
        kernel_slot(tools->kernel, image->slot)->lasting_image = image->number;
    if (!prober_place(tools->prober, image, &member->probes, error))
        return false;
    space_set_watched(member->books->space, true);
    if (member->probes.gate && gate_facts(member->probes.gate).sees_objects)
        space_sample_objects(member->books->space);
    member_look_at_libraries(tools, member);
    return true;
}

bool member_try_probing(const struct member_tools *tools, struct member *member, GError **error)
{
    const struct image *image = member->image;
    gint64 now = g_get_monotonic_time();
    member->look_us = 0;
    if (prober_is_behind(tools->prober)) {
        member->look_us = now + BEHIND_WAIT_US;
        return false;
    }
    g_autoptr(GError) failure = NULL;
    if (is_current(tools, image->slot, image->number) && probe(tools, member, &failure))
        return true;
    if (!is_current(tools, image->slot, image->number) || !process_has_memory(image->process) ||
        error_is(failure, ERROR_NO_PROCESS))
        return false;
    if (error_is(failure, ERROR_NOT_PYTHON))
        member->look_us =
            now + CLAMP((now - (gint64)image->start.time_ns / 1000) / 2, LOOK_US_MIN, LOOK_US_MAX);
    else
        g_propagate_error(error, g_steal_pointer(&failure));
    return false;
}

void member_tell_caveats(const struct member_tools *tools, const struct member *member)
{
    const struct program *program = member->image->program;
    const struct gate *gate = member->probes.gate;
    for (guint i = 0; !gate && i < program->sites->caveats->len; i++)
        notices_warn_once(tools->notices, program->sites->caveats->pdata[i]);
    if (gate && gate_facts(gate).misses_objects)
        notices_warn_once(tools->notices,
                          "Python's usual object allocator is not in use, so its objects are shown as "
                          "[other pages]; start it with PYTHONMALLOC=malloc to see each one");
    if (!pagemap_shows_frames())
        notices_warn_once(
            tools->notices,
            "without CAP_SYS_ADMIN the kernel hides which pages are the same, so pages that were "
            "only read count as memory, and a copy that a later fork shares is missed");
    if (program->has_glibc && !program->main_arena.address)
        notices_warn_once(tools->notices,
                          "this glibc's free lists were not found, so what it keeps will be unexplained");
}

/* Twice running, since a table can be caught while tracemalloc is copying it. */
static void check_gate(const struct member_tools *tools, struct member *member)
{
    const struct process *process = member->image->process;
    bool is_broken =
        member->probes.gate && !gate_is_whole(member->probes.gate) && process_has_memory(process);
    if (is_broken && member->gate_was_broken) {
        g_autofree char *text = g_strdup_printf(
            "process %d has replaced an allocator that led to the gate, so its blocks and their frees may be "
            "missed from now on; attach again",
            process->pid);
        notices_warn_once(tools->notices, text);
    }
    member->gate_was_broken = is_broken;
}

static char *mend_links(const struct member_tools *tools, struct member *member)
{
    pid_t pid = member->image->process->pid;
    /* The kernel finds the memory of a multi link through the main thread, whenever a site changes. */
    if (!prober_links_to_threads(tools->prober))
        return g_strdup_printf("the main thread of process %d has exited, so its probes can drop out when "
                               "another process ends; attach again",
                               pid);
    kernel_count_loss(tools->kernel, KERNEL_LOST_CALL);
    g_autoptr(GError) error = NULL;
    if (!prober_relink(tools->prober, member->image, &member->probes, &error))
        member_unprobe_allocators(tools, member);
    member_look_at_libraries(tools, member);
    return g_strdup_printf("the probes of process %d went with a thread that exited, so blocks that it freed "
                           "meanwhile still show; %s",
                           pid, error ? error->message : "they are back in");
}

static void check_links(const struct member_tools *tools, struct member *member)
{
    const struct image *image = member->image;
    if (!member->probes.cold || process_live_thread(image->process) == member->probes.thread ||
        !process_has_memory(image->process) || !is_current(tools, image->slot, image->number))
        return;
    g_autofree char *text = mend_links(tools, member);
    notices_warn_once(tools->notices, text);
}

void member_check_probes(const struct member_tools *tools, struct member *member)
{
    check_links(tools, member);
    check_gate(tools, member);
    torch_check_backend(&member->torch, member->image->process);
    if (member->torch.state >= TORCH_TOO_OLD)
        notices_warn_once(tools->notices, torch_silence(member->torch.state));
}

void member_unprobe_allocators(const struct member_tools *tools, struct member *member)
{
    kernel_slot(tools->kernel, member->image->slot)->heard_image = 0;
    space_set_watched(member->books->space, false);
    prober_discard(tools->prober, g_steal_pointer(&member->probes.hot));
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

void member_unprobe(const struct member_tools *tools, struct member *member)
{
    if (member->was_oom_killed && member->probes.cold)
        await_end_of_memory(member->image->process);
    member->look_us = 0;
    prober_remove(tools->prober, &member->probes);
}
