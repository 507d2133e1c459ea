#include "top/details.h"

#include "report/holder_wording.h"
#include "report/leak_wording.h"
#include "report/report.h"

#define STACKS_MAX 20
#define STEPS_MAX 30
/* A further allocating line is shown if it has this part of the first. */
#define NOTABLE_PARTS 4

G_GNUC_PRINTF(2, 3) static void add_text(GPtrArray *lines, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_ptr_array_add(lines, g_strdup_vprintf(format, arguments));
    va_end(arguments);
}

static void add_source_line(GPtrArray *lines, const char *label, const struct source_line *line)
{
    g_autofree char *place = describe_source_line(line);
    add_text(lines, "  %-14s%s    %s", label, place, line->source ? line->source : "");
}

static void add_leak(GPtrArray *lines, const struct snapshot *snapshot, const struct leak *leak)
{
    g_autofree char *detail = describe_leak(snapshot, leak), *reason = explain_missing_line(leak),
                    *advice = advice_on_leak(leak);
    add_text(lines, "  %s", detail);
    if (leak_has_keeping_line(leak))
        add_source_line(lines, "kept at", &leak->point->kept_at.at);
    if (reason)
        add_text(lines, "  %-14s%s", "kept at", reason);
    if (leak->resource && leak->resource->created_at.function && *leak->resource->created_at.function)
        add_source_line(lines, "created at", &leak->resource->created_at);
    for (int i = 0; i < ALLOCATING_LINES_MAX &&
                    leak->allocated_at[i].bytes > leak->allocated_at[0].bytes / NOTABLE_PARTS;
         i++)
        add_source_line(lines, leak->allocated_at[i].is_approximate ? "made near" : "allocated at",
                        &leak->allocated_at[i].at);
    if (advice)
        add_text(lines, "  %s", advice);
}

/* The paths that go on with the same step. */
struct branch {
    char *step;
    GPtrArray *rests; /* of struct reference_path, each with the text that is left after the step */
    uint64_t bytes, objects;
};

static void branch_free(gpointer pointer)
{
    struct branch *branch = pointer;
    g_ptr_array_unref(branch->rests);
    g_free(branch->step);
    g_free(branch);
}

static int larger_branch_first(gconstpointer left, gconstpointer right)
{
    uint64_t a = (*(struct branch *const *)left)->bytes, b = (*(struct branch *const *)right)->bytes;
    return (a < b) - (a > b);
}

static GPtrArray *branches_of(const GPtrArray *paths)
{
    GPtrArray *branches = g_ptr_array_new_with_free_func(branch_free);
    g_autoptr(GHashTable) by_step = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < paths->len; i++) {
        struct reference_path rest = *(const struct reference_path *)paths->pdata[i];
        g_autofree char *step = g_strndup(rest.text, strcspn(rest.text, ";"));
        rest.text += strlen(step);
        struct branch *branch = g_hash_table_lookup(by_step, step);
        if (!branch) {
            branch = g_memdup2(
                &(struct branch){g_steal_pointer(&step), .rests = g_ptr_array_new_with_free_func(g_free)},
                sizeof(*branch));
            g_hash_table_insert(by_step, branch->step, branch);
            g_ptr_array_add(branches, branch);
        }
        branch->bytes += rest.bytes;
        branch->objects += rest.objects;
        if (*rest.text++)
            g_ptr_array_add(branch->rests, g_memdup2(&rest, sizeof(rest)));
    }
    g_ptr_array_sort(branches, larger_branch_first);
    return branches;
}

/* NOLINTNEXTLINE(misc-no-recursion): reference paths are of bounded depth. */
static void add_branches(GPtrArray *lines, const GPtrArray *paths, int depth)
{
    g_autoptr(GPtrArray) branches = branches_of(paths);
    for (guint i = 0; i < MIN(branches->len, STEPS_MAX); i++) {
        const struct branch *branch = branches->pdata[i];
        add_text(lines, " %9s %11s  %*s%s", as_size((double)branch->bytes).text,
                 as_count((double)branch->objects).text, depth, "", branch->step);
        add_branches(lines, branch->rests, depth + 1);
    }
    if (branches->len > STEPS_MAX)
        add_text(lines, " %9s %11s  %*s%u smaller ones", "", "", depth, "", branches->len - STEPS_MAX);
}

static void add_paths(GPtrArray *lines, const struct holders *holders, const struct holder *holder,
                      const char *process)
{
    g_autoptr(GPtrArray) paths = g_ptr_array_new();
    for (guint i = 0; i < holders->paths->len; i++) {
        const struct reference_path *path = holders->paths->pdata[i];
        if (g_strcmp0(path->holder_id, holder->id) == 0 && is_in_process(path->process, process))
            g_ptr_array_add(paths, (gpointer)path);
    }
    add_text(lines, " ");
    add_text(lines, "Reference paths of %s, with the size and the objects under each step", holder->name);
    add_branches(lines, paths, 0);
    if (!*holder->id)
        add_text(lines, "  This recording does not say which paths are the holder's.");
}

static void add_stack(GPtrArray *lines, const struct entry *entry, enum view view)
{
    add_text(lines, " ");
    add_text(lines, "%s %s%s%s%s", as_size((double)entry->bytes[view]).text,
             view == VIEW_LIVE ? "live" : "allocated", entry->is_estimate ? " (estimated)" : "",
             entry->process ? " in " : "", entry->process ? entry->process : "");
    for (const struct stack *stack = entry->stack; stack; stack = stack->caller) {
        GString *text = g_string_new("  ");
        append_frame(text, stack->frame);
        g_ptr_array_add(lines, g_string_free(text, FALSE));
    }
}

/* Adds the stacks that have bytes in the view, and returns how many there are. */
static guint add_stacks(GPtrArray *lines, const struct snapshot *part, struct line_key key, enum view view,
                        const char *process)
{
    g_autoptr(GPtrArray) ranked = snapshot_ranked(part, view);
    guint count = 0;
    for (guint i = 0; i < ranked->len; i++) {
        const struct entry *entry = ranked->pdata[i];
        if (entry->kind == key.kind && blamed_frame(entry->stack) == key.frame &&
            is_in_process(entry->process, process) && count++ < STACKS_MAX)
            add_stack(lines, entry, view);
    }
    if (count > STACKS_MAX)
        add_text(lines, "%u smaller stacks are left out.", count - STACKS_MAX);
    return count;
}

GPtrArray *details_of(const struct row *row, const struct snapshot *snapshot, const char *process)
{
    GPtrArray *lines = g_ptr_array_new_with_free_func(g_free);
    add_text(lines, "%s", row->name);
    if (row->leak.point || row->leak.line || row->leak.resource)
        add_leak(lines, snapshot, &row->leak);
    else
        add_text(lines, "  %s", row->remark);
    g_autofree char *advice = row->holder && !row->leak.point ? advice_on(snapshot, row->holder) : NULL;
    if (advice)
        add_text(lines, "  %s", advice);
    if (row->holder)
        add_paths(lines, snapshot->holders, row->holder, process);
    const struct snapshot *part = kind_is_gpu(row->line.kind) && snapshot->gpu ? snapshot->gpu : snapshot;
    if (row->has_line && !add_stacks(lines, part, row->line, VIEW_LIVE, process))
        add_stacks(lines, part, row->line, VIEW_ALLOC, process);
    return lines;
}
