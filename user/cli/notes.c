#include "cli/notes.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/text.h"

/* Below this, a live total that is far under the peak is not worth a remark. */
#define NOTABLE_PEAK_BYTES (4U << 20)

static const char *const loss_meanings[LOSSES] = {
    [LOSS_EVENTS] =
        "events: the ring buffer was full; live bytes were rebuilt from the kernel's map, but alloc "
        "and peak may be off; raise --sample",
    [LOSS_BLOCKS] = "blocks: the kernel's map was full, so they are left out; raise --sample",
    [LOSS_POOLS] = "pools of small objects: they could not be read or stored, so they are left out",
    [LOSS_CALLS] =
        "allocator calls: the kernel could not follow them, so their blocks may be missing or stale",
    [LOSS_FRAMES] = "samples' frames in part: their code could not be read, and shows as [unreadable frame]",
    [LOSS_STACKS] = "samples' stacks: an event was lost or the table of stacks was full, so they show as "
                    "[stack lost]; raise --sample",
};

void note_attached(const struct image *image)
{
    log_line("attached to process %d (CPython 3.%u)", image->process->pid, image->python.layout->minor);
    for (guint i = 0; i < image->caveats->len; i++)
        log_line("warning: %s", (const char *)image->caveats->pdata[i]);
}

bool note_children(const struct image *image)
{
    unsigned count = process_count_children(image->process);
    if (count)
        log_line("note: its %u child process%s left out; `pgrep -P %d` lists what else to attach to", count,
                 count == 1 ? " is" : "es are", image->process->pid);
    return count > 0;
}

void note_status(const struct totals *totals, double seconds)
{
    unsigned whole = (unsigned)seconds;
    g_autofree char *live = format_bytes(totals->bytes[VIEW_LIVE]);
    g_autofree char *text =
        g_strdup_printf("%u:%02u:%02u  live %s  samples %" PRIu64 "  lost %" PRIu64, whole / 3600,
                        whole / 60 % 60, whole % 60, live, totals->samples, totals_lost(totals));
    log_status(text);
}

void note_losses(const struct totals *totals, struct totals *told)
{
    for (enum loss loss = 0; loss < LOSSES; loss++) {
        if (totals->losses[loss] > told->losses[loss])
            log_line("warning: lost %" PRIu64 " %s", totals->losses[loss], loss_meanings[loss]);
    }
    *told = *totals;
}

void note_why_empty(const struct totals *totals, const struct options *options)
{
    if (totals->bytes[options->view])
        return;
    g_autofree char *interval = format_bytes(options->settings.sample_interval);
    if (totals->samples)
        log_line(
            "the result is empty: all that was sampled has been freed again; --view alloc or peak shows it");
    else if (totals->saw_allocation)
        log_line(
            "the result is empty: the target allocated too little for one sample in %s; watch for longer, "
            "or lower --sample",
            interval);
    else
        log_line(
            "the result is empty: the target allocated nothing while it was watched, and what it held before "
            "is not seen; is it idle, or is the work in a child process?");
}

static bool has_pooled_bytes(const struct snapshot *snapshot, enum view view)
{
    for (guint i = 0; i < snapshot->entries->len; i++) {
        const struct entry *entry = &g_array_index(snapshot->entries, struct entry, i);
        /* A few pools are opened in any profile; they are worth a caveat from a hundredth of it. */
        if (entry->kind == KIND_POOLED_OBJECTS && entry->bytes[view] > snapshot->totals.bytes[view] / 100)
            return true;
    }
    return false;
}

static void note_ending(const struct totals *totals, enum view view, enum image_state state)
{
    static const char *const moments[] = {
        [IMAGE_ENDING] = "the target exited; the result is as of its last moment",
        [IMAGE_SHUT_DOWN] = "the target exited; the result is as of the start of the interpreter's shutdown",
        [IMAGE_EXITING] = "the target exited or was killed; the result is as of its last moment",
        [IMAGE_REPLACED] = "the target ran another program in its place; the result is as of that exec",
    };
    if (state == IMAGE_RUNNING)
        return;
    log_line("%s", moments[state]);
    uint64_t peak = totals->bytes[VIEW_PEAK];
    g_autofree char *size = format_bytes(peak);
    if (view == VIEW_LIVE && peak >= NOTABLE_PEAK_BYTES && totals->bytes[VIEW_LIVE] < peak / 2)
        log_line("note: by then it held far less than its peak of %s; --view peak shows that", size);
}

void note_result(const struct snapshot *snapshot, const struct options *options, enum image_state state)
{
    const struct totals *totals = &snapshot->totals;
    note_ending(totals, options->view, state);
    note_why_empty(totals, options);
    if (has_pooled_bytes(snapshot, options->view))
        log_line("note: [%s] is approximate: each 16 KiB pool goes to the line that opened it, so a line "
                 "that churns objects can be blamed for those that a line near it keeps",
                 kind_names[KIND_POOLED_OBJECTS]);
    g_autofree char *size = format_bytes(totals->bytes[options->view]);
    log_line("%s: %s from %" PRIu64 " samples in %.1f s; lost: %" PRIu64, view_names[options->view], size,
             totals->samples, snapshot->watched_seconds, totals_lost(totals));
}
