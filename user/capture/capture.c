#include "capture/capture.h"

#include "capture/drain.h"
#include "capture/return_safety.h"

struct capture {
    struct kernel *kernel;
    struct recorder *recorder;
    struct drain *drain;
    struct image *image;
    struct links *links;
    GThread *detacher;
    gint64 started_us;
};

struct capture *capture_new(struct kernel_settings settings, GError **error)
{
    struct capture *capture = g_new0(struct capture, 1);
    capture->kernel = kernel_load(settings, error);
    if (capture->kernel) {
        capture->recorder = recorder_new(capture->kernel, settings);
        capture->drain = drain_new(capture->kernel, capture->recorder, error);
    }
    if (!capture->drain)
        g_clear_pointer(&capture, capture_free);
    return capture;
}

void capture_free(struct capture *capture)
{
    if (!capture)
        return;
    if (capture->detacher)
        g_thread_join(capture->detacher);
    links_free(capture->links);
    drain_free(capture->drain);
    recorder_free(capture->recorder);
    image_free(capture->image);
    kernel_free(capture->kernel);
    g_free(capture);
}

/* The probes do nothing until BPF knows the image, and by then the recorder must know it too. */
static bool start_recording(struct capture *capture, const struct image *previous, GError **error)
{
    const struct image *image = capture->image;
    drain_pause(capture->drain);
    drain_catch_up(capture->drain, false);
    if (previous)
        recorder_remove_image(capture->recorder, previous);
    recorder_add_image(capture->recorder, image);
    drain_resume(capture->drain);
    drain_start(capture->drain);
    if (!previous)
        capture->started_us = g_get_monotonic_time();

    struct watched_process description = image_description(image);
    kernel_set_recording(capture->kernel, true);
    if (!kernel_watch(capture->kernel, image->process->pid, &description, error))
        return false;
    if (image_is_current(image) || process_has_exited(image->process))
        return true;
    /* An exec came after the image was read, and before BPF could report it. */
    description.state = IMAGE_REPLACED;
    description.execs = 1;
    drain_give_notice(capture->drain);
    return kernel_watch(capture->kernel, image->process->pid, &description, error);
}

bool capture_attach(struct capture *capture, struct image *image, GError **error)
{
    const struct probe_programs *programs = kernel_probe_programs(capture->kernel);
    struct links *links = check_return_probes_are_safe(programs, image->process, error)
                              ? links_attach(programs, image->process->pid, image->sites, error)
                              : NULL;
    if (!links) {
        image_free(image);
        return false;
    }
    struct image *previous = capture->image;
    struct links *previous_links = capture->links;
    capture->image = image;
    capture->links = links;
    bool is_recording = start_recording(capture, previous, error);
    links_free(previous_links);
    image_free(previous);
    return is_recording;
}

const struct image *capture_image(const struct capture *capture)
{
    return capture->image;
}

int capture_state_fd(const struct capture *capture)
{
    return drain_notice_fd(capture->drain);
}

struct capture_state capture_state(struct capture *capture)
{
    drain_clear_notice(capture->drain);
    struct watched_process process = kernel_watched(capture->kernel, capture->image->process->pid);
    return (struct capture_state){process.state, process.execs};
}

struct totals capture_totals(struct capture *capture)
{
    drain_pause(capture->drain);
    struct totals totals = recorder_totals(capture->recorder);
    drain_resume(capture->drain);
    return totals;
}

double capture_seconds(const struct capture *capture)
{
    return (double)(g_get_monotonic_time() - capture->started_us) / G_USEC_PER_SEC;
}

static gpointer detach(gpointer links)
{
    links_free(links);
    return NULL;
}

struct snapshot *capture_snapshot(struct capture *capture, bool is_last)
{
    struct snapshot *snapshot = g_new(struct snapshot, 1);
    drain_pause(capture->drain);
    drain_catch_up(capture->drain, is_last);
    *snapshot = (struct snapshot){
        .time_us = g_get_real_time(),
        .watched_seconds = capture_seconds(capture),
        .totals = recorder_totals(capture->recorder),
        .entries = recorder_entries(capture->recorder),
    };
    drain_resume(capture->drain);
    /* Beside the writing, so that neither a slow reader keeps the probes in nor slow links delay the result.
     */
    if (is_last)
        capture->detacher = g_thread_new("detach", detach, g_steal_pointer(&capture->links));
    return snapshot;
}
