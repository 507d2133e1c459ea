/* Writes folded stacks, the input of flamegraph.pl: frames joined by ";", a space, and a count of bytes. */
#include <inttypes.h>
#include <math.h>

#include "base/text.h"
#include "report/report.h"

void append_frame(GString *out, const struct frame *frame)
{
    append_printable(out, frame->name, ";");
    bool path_is_library = frame->is_native && !frame->line;
    /* A native frame without a symbol is named "library+offset", so the library is not repeated. */
    if (!frame->path || (path_is_library && g_str_has_prefix(frame->name, frame->short_path)))
        return;
    g_string_append(out, " (");
    append_printable(out, frame->short_path, ";");
    if (!path_is_library)
        g_string_append_printf(out, ":%" PRId32, frame->line);
    g_string_append_c(out, ')');
}

/* Returns a frame's text with its ";". A frame recurs in thousands of lines, so `texts` caches the result. */
static const char *frame_text(GHashTable *texts, const struct frame *frame)
{
    char *text = g_hash_table_lookup(texts, frame);
    if (!text) {
        GString *built = g_string_new(NULL);
        append_frame(built, frame);
        g_string_append_c(built, ';');
        text = g_string_free(built, FALSE);
        g_hash_table_insert(texts, (gpointer)frame, text);
    }
    return text;
}

void append_path_roots(GString *out, const struct snapshot *snapshot, const struct reference_path *path)
{
    if (holders_are_partial(snapshot->holders))
        g_string_append(out, PARTIAL_FRAME ";");
    if (snapshot->holders->stats.processes > 1) {
        append_printable(out, path->process, ";");
        g_string_append_c(out, ';');
    }
}

static void write_paths(FILE *out, const struct snapshot *snapshot, const struct report_options *options)
{
    g_autoptr(GString) roots = g_string_new(NULL);
    for (guint i = 0; i < snapshot->holders->paths->len && !ferror(out); i++) {
        const struct reference_path *path = snapshot->holders->paths->pdata[i];
        g_string_truncate(roots, 0);
        if (options->moment)
            g_string_printf(roots, "%s;", options->moment);
        append_path_roots(roots, snapshot, path);
        if (path->bytes > path->gained_bytes)
            fprintf(out, "%s%s %" PRIu64 "\n", roots->str, path->text, path->bytes - path->gained_bytes);
        if (path->gained_bytes)
            fprintf(out, "%s%s;" GAINED_FRAME " %" PRIu64 "\n", roots->str, path->text, path->gained_bytes);
    }
}

/* The standard error is rounded up to tens, so that the frame's name seldom changes between snapshots. */
static double error_percent(const struct entry *entry)
{
    double error_bytes = 1024 * sqrt((double)entry->extras[EXTRA_VARIANCE_KIB2]);
    return 10 * fmax(ceil(10 * error_bytes / (double)entry->bytes[VIEW_LIVE]), 1);
}

static void write_stacks(FILE *out, const struct snapshot *snapshot, const struct report_options *options)
{
    g_autoptr(GHashTable) texts = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    g_autoptr(GPtrArray) ranked = snapshot_ranked(snapshot, options->view);
    g_autoptr(GPtrArray) frames = g_ptr_array_new();
    g_autoptr(GString) root = g_string_new(NULL);
    for (guint i = 0; i < ranked->len && !ferror(out); i++) {
        const struct entry *entry = ranked->pdata[i];
        g_ptr_array_set_size(frames, 0);
        for (const struct stack *stack = entry->stack; stack; stack = stack->caller)
            g_ptr_array_add(frames, (gpointer)stack->frame);

        if (options->moment)
            fprintf(out, "%s;", options->moment);
        if (entry->process) {
            append_printable(g_string_truncate(root, 0), entry->process, ";");
            fprintf(out, "%s;", root->str);
        }
        for (guint depth = frames->len; depth > 0; depth--)
            fputs_unlocked(frame_text(texts, frames->pdata[depth - 1]), out);
        if (entry->is_estimate && options->view == VIEW_LIVE)
            fprintf(out, "[estimated, error %.0f%%];", error_percent(entry));
        fprintf(out, "[%s] %" PRIu64 "\n", kind_keys[entry->kind], entry->bytes[options->view]);
    }
}

/* Only the creating line of a resource is known. The part of it that the job has mapped is among the stacks.
 */
static void write_resources(FILE *out, const struct snapshot *snapshot, const struct report_options *options)
{
    for (guint i = 0; i < snapshot->resources->len; i++) {
        const struct resource *resource = resource_at(snapshot->resources, i);
        const struct source_line *line = &resource->created_at;
        int64_t bytes = (int64_t)(resource->outside_share * (double)resource->gained_bytes);
        g_autoptr(GString) frames = g_string_new(NULL);
        if (options->moment)
            g_string_printf(frames, "%s;", options->moment);
        for (guint j = 0; j < snapshot->processes->len; j++) {
            const struct process_info *process = snapshot_process(snapshot, j);
            if (process->pid != resource->pid || !*process->root)
                continue;
            append_printable(frames, process->root, ";");
            g_string_append_c(frames, ';');
            break;
        }
        if (line->function && *line->function) {
            append_frame(frames,
                         &(struct frame){line->function, line->path && *line->path ? line->path : NULL,
                                         line->short_path, .line = (int32_t)line->line});
            g_string_append_c(frames, ';');
        }
        if (bytes > 0)
            fprintf(out, "%s[%s] %" PRId64 "\n", frames->str, resource_kind_keys[resource->kind], bytes);
    }
}

void write_folded(FILE *out, const struct snapshot *snapshot, const struct report_options *options)
{
    (options->shows_holders ? write_paths : write_stacks)(out, shown_part(snapshot, options), options);
    if (!options->shows_holders && !options->shows_gpu && options->view == VIEW_LIVE)
        write_resources(out, snapshot, options);
}
