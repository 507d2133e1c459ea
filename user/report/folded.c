#include "report/folded.h"

#include <inttypes.h>
#include <math.h>

#include "base/text.h"

struct folding {
    GPtrArray *all, *stack; /* every frame so far, and those of the current stack */
    GHashTable *by_text;
    GHashTable *by_frame; /* a frame recurs in thousands of stacks, so its text is made once */
    folded_visitor *visit;
    void *context;
};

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

static void frame_free(gpointer frame)
{
    g_free(((struct folded_frame *)frame)->text);
    g_free(frame);
}

static struct folded_frame *intern(struct folding *folding, const char *text, enum frame_role role)
{
    struct folded_frame *frame = g_hash_table_lookup(folding->by_text, text);
    if (!frame) {
        frame = g_memdup2(&(struct folded_frame){g_strdup(text), folding->all->len, role}, sizeof(*frame));
        g_ptr_array_add(folding->all, frame);
        g_hash_table_insert(folding->by_text, frame->text, frame);
    }
    return frame;
}

static struct folded_frame *intern_frame(struct folding *folding, const struct frame *frame)
{
    g_autoptr(GString) text = g_string_new(NULL);
    append_frame(text, frame);
    bool is_users = frame->path && !frame->in_library && *frame->short_path != '<';
    return intern(folding, text->str,
                  frame->is_native ? FRAME_IS_NATIVE
                  : is_users       ? FRAME_IS_USERS
                                   : FRAME_IS_LIBRARYS);
}

static void push_label(struct folding *folding, const char *name)
{
    g_ptr_array_add(folding->stack, intern_frame(folding, &(struct frame){.name = name}));
}

/* NOLINTNEXTLINE(misc-no-recursion): stacks are of bounded depth. */
static void push_stack(struct folding *folding, const struct stack *stack)
{
    if (!stack)
        return;
    push_stack(folding, stack->caller);
    struct folded_frame *frame = g_hash_table_lookup(folding->by_frame, stack->frame);
    if (!frame)
        g_hash_table_insert(folding->by_frame, (gpointer)stack->frame,
                            frame = intern_frame(folding, stack->frame));
    g_ptr_array_add(folding->stack, frame);
}

static void end_stack(struct folding *folding, const char *kind, uint64_t bytes)
{
    g_ptr_array_add(folding->stack, intern(folding, short_text("[%s]", kind).text, FRAME_IS_KIND));
    if (bytes)
        folding->visit(folding->context, folding->stack, bytes);
    g_ptr_array_set_size(folding->stack, 0);
}

static void visit_paths(struct folding *folding, const struct holders *holders)
{
    for (guint i = 0; i < holders->paths->len; i++) {
        const struct reference_path *path = holders->paths->pdata[i];
        if (holders_are_partial(holders))
            push_label(folding, PARTIAL_FRAME);
        if (holders->stats.processes > 1)
            push_label(folding, path->process);
        g_auto(GStrv) steps = g_strsplit(path->text, ";", 0);
        for (char **step = steps; *step; step++)
            g_ptr_array_add(folding->stack,
                            intern(folding, *step, **step == '[' ? FRAME_IS_LIBRARYS : FRAME_IS_USERS));
        if (path->bytes > path->gained_bytes)
            folding->visit(folding->context, folding->stack, path->bytes - path->gained_bytes);
        end_stack(folding, "gained", path->gained_bytes);
    }
}

/* The standard error is rounded up to tens, so that the frame's name seldom changes between snapshots. */
struct short_text estimate_frame(const struct entry *entry)
{
    double error_bytes = 1024 * sqrt((double)entry->extras[EXTRA_VARIANCE_KIB2]);
    return short_text("[estimated, error %.0f%%]",
                      10 * fmax(ceil(10 * error_bytes / (double)entry->bytes[VIEW_LIVE]), 1));
}

static void visit_entries(struct folding *folding, const struct snapshot *snapshot, enum view view)
{
    g_autoptr(GPtrArray) ranked = snapshot_ranked(snapshot, view);
    for (guint i = 0; i < ranked->len; i++) {
        const struct entry *entry = ranked->pdata[i];
        if (entry->process)
            push_label(folding, entry->process);
        push_stack(folding, entry->stack);
        if (entry->is_estimate && view == VIEW_LIVE)
            push_label(folding, estimate_frame(entry).text);
        end_stack(folding, kind_keys[entry->kind], entry->bytes[view]);
    }
}

/* Only the creating line of a resource is known. The part of it that the job has mapped is among the entries.
 */
static void visit_resources(struct folding *folding, const struct snapshot *snapshot)
{
    for (guint i = 0; i < snapshot->resources->len; i++) {
        const struct resource *resource = resource_at(snapshot->resources, i);
        const struct source_line *line = &resource->created_at;
        for (guint j = 0; j < snapshot->processes->len && !folding->stack->len; j++) {
            const struct process_info *process = snapshot_process(snapshot, j);
            if (process->pid == resource->pid && *process->root)
                push_label(folding, process->root);
        }
        struct frame frame = {line->function, line->path && *line->path ? line->path : NULL, line->short_path,
                              (int32_t)line->line, .in_library = line->in_library};
        if (line->function && *line->function)
            g_ptr_array_add(folding->stack, intern_frame(folding, &frame));
        end_stack(folding, resource_kind_keys[resource->kind],
                  (uint64_t)fmax(fmin(resource->outside_share, 1) * (double)resource->gained_bytes, 0));
    }
}

GPtrArray *folded_visit(const struct snapshot *snapshot, const struct report_options *options,
                        folded_visitor *visit, void *context)
{
    g_autoptr(GPtrArray) stack = g_ptr_array_new();
    g_autoptr(GHashTable) by_text = g_hash_table_new(g_str_hash, g_str_equal),
                          by_frame = g_hash_table_new(NULL, NULL);
    struct folding folding = {
        g_ptr_array_new_with_free_func(frame_free), stack, by_text, by_frame, visit, context};
    if (options->shows_holders)
        visit_paths(&folding, snapshot->holders);
    else
        visit_entries(&folding, shown_part(snapshot, options), options->view);
    if (!options->shows_holders && !options->shows_gpu && options->view == VIEW_LIVE)
        visit_resources(&folding, snapshot);
    return folding.all;
}

struct text_output {
    FILE *out;
    const char *moment;
};

static void write_line(void *context, const GPtrArray *frames, uint64_t bytes)
{
    const struct text_output *output = context;
    if (output->moment)
        fprintf(output->out, "%s;", output->moment);
    for (guint i = 0; i < frames->len; i++) {
        fputs_unlocked(((const struct folded_frame *)frames->pdata[i])->text, output->out);
        putc_unlocked(i + 1 < frames->len ? ';' : ' ', output->out);
    }
    fprintf(output->out, "%" PRIu64 "\n", bytes);
}

void write_folded(FILE *out, const struct snapshot *snapshot, const struct report_options *options)
{
    g_ptr_array_unref(
        folded_visit(snapshot, options, write_line, &(struct text_output){out, options->moment}));
}
