/*
 * Writes the HTML report as one self-contained file: the page from page/, the snapshot as JSON in script
 * elements, and the libraries that draw it.
 */
#include <inttypes.h>

#include "recording/fields.h"
#include "report/gpu_wording.h"
#include "report/json.h"
#include "report/labels.h"
#include "report/wording.h"

/* Embeds a file as a string. The Makefile must list each such file as a prerequisite of this object. */
#define EMBED(name, path)                                                                                    \
    extern const char(name)[];                                                                               \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" path "\"\n.byte 0\n.popsection")

EMBED(page_markup, "user/report/page/page.html");
EMBED(page_style, "user/report/page/page.css");
EMBED(page_script, "user/report/page/page.js");
EMBED(d3_script, "third_party/d3/d3.min.js");
EMBED(d3_licence, "third_party/d3/LICENSE");
EMBED(flame_graph_script, "third_party/d3-flame-graph/d3-flamegraph.umd.min.js");
EMBED(flame_graph_licence, "third_party/d3-flame-graph/LICENSE");

/*
 * Numbers the frames and the stacks from 1, in order of first use, so that the page can refer to them by
 * index. 0 means none. A process's name counts as a frame.
 */
struct numbering {
    GHashTable *numbers; /* from the address of a frame, a stack or a process's name to its number */
    json_object *frames;
    GString *stacks; /* "caller,frame," for each stack */
    guint stack_count;
};

static guint remember(struct numbering *numbering, gconstpointer key, guint number)
{
    g_hash_table_insert(numbering->numbers, (gpointer)key, GUINT_TO_POINTER(number));
    return number;
}

static guint frame_number(struct numbering *numbering, gconstpointer key, const struct frame *frame)
{
    guint number = GPOINTER_TO_UINT(g_hash_table_lookup(numbering->numbers, key));
    if (number || !key)
        return number;
    json_object *fields = json_object_new_array();
    json_object_array_add(fields, json_text(frame->name));
    json_object_array_add(fields, json_text(frame->short_path));
    json_object_array_add(fields, json_object_new_int(frame->line));
    json_object_array_add(fields, json_object_new_boolean(frame->in_library));
    json_object_array_add(fields, json_object_new_boolean(frame->is_native));
    json_object_array_add(numbering->frames, fields);
    return remember(numbering, key, json_object_array_length(numbering->frames));
}

/* NOLINTNEXTLINE(misc-no-recursion): stacks are of bounded depth. */
static guint stack_number(struct numbering *numbering, const struct stack *stack)
{
    guint number = GPOINTER_TO_UINT(g_hash_table_lookup(numbering->numbers, stack));
    if (number || !stack)
        return number;
    guint caller = stack_number(numbering, stack->caller);
    g_string_append_printf(numbering->stacks, "%u,%u,", caller,
                           frame_number(numbering, stack->frame, stack->frame));
    return remember(numbering, stack, ++numbering->stack_count);
}

/*
 * Writes JSON into a script element. It escapes every "<", so that no name from the target can close the
 * element or open a comment in it.
 */
static void write_data(FILE *out, const char *id, const char *json)
{
    fprintf(out, "<script type=\"application/json\" id=\"%s\">", id);
    for (; *json; json++) {
        if (*json == '<')
            fputs("\\u003c", out);
        else
            putc_unlocked(*json, out);
    }
    fputs("</script>\n", out);
}

/*
 * Writes a list of numbers that ends in a comma as a JSON array. There can be millions of them, and json-c
 * would allocate an object for each.
 */
static void write_numbers(FILE *out, const char *id, GString *numbers)
{
    fprintf(out, "<script type=\"application/json\" id=\"%s\">[%s]</script>\n", id,
            g_string_truncate(numbers, MAX(numbers->len, 1) - 1)->str);
}

static void append_entry(GString *numbers, struct numbering *numbering, const struct entry *entry)
{
    const struct frame *blamed = blamed_frame(entry->stack);
    guint root = frame_number(numbering, entry->process, &(struct frame){.name = entry->process});
    guint stack = stack_number(numbering, entry->stack);
    g_string_append_printf(numbers, "%u,%u,%u,%u,%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",", root,
                           stack, frame_number(numbering, blamed, blamed), entry->kind,
                           entry->bytes[VIEW_LIVE], entry->bytes[VIEW_ALLOC], entry->bytes[VIEW_PEAK],
                           entry->bytes[VIEW_FAILURE]);
}

static void write_stacks(FILE *out, const struct snapshot *snapshot)
{
    g_autoptr(GHashTable) numbers = g_hash_table_new(NULL, NULL);
    g_autoptr(json_object) frames = json_object_new_array();
    g_autoptr(GString) stacks = g_string_new(NULL), entries = g_string_new(NULL);
    struct numbering numbering = {numbers, frames, stacks, 0};
    for (const struct snapshot *part = snapshot; part; part = part->gpu) {
        for (guint i = 0; i < part->entries->len; i++)
            append_entry(entries, &numbering, snapshot_entry(part, i));
    }
    write_data(out, "frames", json_compact(frames));
    write_numbers(out, "stacks", stacks);
    write_numbers(out, "entries", entries);
}

static void write_paths(FILE *out, const struct snapshot *snapshot)
{
    g_autoptr(json_object) paths = json_object_new_array();
    g_autoptr(GString) text = g_string_new(NULL);
    for (guint i = 0; snapshot->holders && i < snapshot->holders->paths->len; i++) {
        const struct reference_path *path = snapshot->holders->paths->pdata[i];
        append_path_roots(g_string_truncate(text, 0), snapshot, path);
        json_object *fields = json_object_new_array();
        json_object_array_add(fields, json_text(g_string_append(text, path->text)->str));
        json_object_array_add(fields, json_object_new_uint64(path->bytes));
        json_object_array_add(fields, json_object_new_uint64(path->gained_bytes));
        json_object_array_add(paths, fields);
    }
    write_data(out, "paths", json_compact(paths));
}

static void add_curves(json_object *curves, const GPtrArray *lines)
{
    for (guint i = 0; i < lines->len && line_verdict(lines->pdata[i]) != VERDICT_NONE; i++)
        json_object_array_add(curves, json_series(((const struct line *)lines->pdata[i])->timeline->series));
}

/* Maps each kind's key, and the name of each frame that has a label, to the text that people read. */
static void add_labels(json_object *report)
{
    json_object *kinds = json_add_object(report, "kind_labels");
    for (enum kind kind = 0; kind < KINDS; kind++)
        json_add_text(kinds, kind_keys[kind], kind_label(kind));
    json_object *frames = json_add_object(report, "frame_labels");
    for (size_t i = 0; placeholder_frame(i); i++)
        json_add_text(frames, placeholder_frame(i),
                      frame_label(&(struct frame){.name = placeholder_frame(i)}));
}

static void write_report(FILE *out, const struct snapshot *snapshot, const struct report_options *options)
{
    scoped(answer) answer = answer_new(snapshot);
    g_autoptr(json_object) report = json_report(snapshot, answer, options);
    g_autofree char *breakdown = describe_breakdown(&snapshot->breakdown, false),
                    *statistics = describe_run(snapshot);
    json_add_text(report, "breakdown", breakdown);
    json_add_text(report, "run_statistics", statistics);
    json_object_object_add(report, "total_age_seconds",
                           json_object_new_double(snapshot->breakdown.age_seconds));
    json_object *kinds = json_add_object(report, "kinds"), *curves = json_add_array(report, "curves");
    for (enum kind kind = 0; kind < HOST_KINDS; kind++)
        json_object_object_add(kinds, kind_keys[kind], json_series(snapshot->gauges[kind]));
    json_object_object_add(report, "total", json_series(snapshot->gauges[GAUGE_TOTAL]));
    add_curves(curves, answer->lines);
    add_labels(report);
    if (snapshot->gpu) {
        json_object *gpu = json_object_object_get(report, "gpu");
        g_autoptr(GPtrArray) gpu_lines = snapshot_lines(snapshot->gpu);
        add_curves(json_add_array(gpu, "curves"), gpu_lines);
        json_add_owned_text(gpu, "breakdown", describe_gpu_breakdown(snapshot->gpu));
    }
    json_object *holder_curves = json_add_array(report, "holder_curves");
    g_autoptr(GPtrArray) listed = snapshot->holders ? listed_holders(snapshot->holders) : NULL;
    for (guint i = 0; listed && i < listed->len; i++) {
        const struct holder *holder = listed->pdata[i];
        json_object_array_add(holder_curves, holder->series ? json_series(holder->series) : NULL);
    }
    write_data(out, "report", json_compact(report));
}

void write_html(FILE *out, const struct snapshot *snapshot, const struct report_options *options)
{
    fprintf(out, "%s<style>\n%s</style>\n", page_markup, page_style);
    write_report(out, snapshot, options);
    write_stacks(out, snapshot);
    write_paths(out, snapshot);
    fprintf(out, "<script>\n/* d3\n%s*/\n%s</script>\n", d3_licence, d3_script);
    fprintf(out, "<script>\n/* d3-flame-graph\n%s*/\n%s</script>\n", flame_graph_licence, flame_graph_script);
    fprintf(out, "<script>\n%s</script>\n", page_script);
}
