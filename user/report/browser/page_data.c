/*
 * Writes the data of the HTML page, which page/types.ts describes. There can be millions of numbers in it,
 * and json-c would allocate an object for each, so the lists of numbers are printed directly.
 */
#include <inttypes.h>

#include <zlib.h>

#include "report/browser/page_report.h"
#include "report/folded.h"

/* The frames and stacks of all the snapshots in a page, numbered from 1 in order of first use. 0 means none.
 */
struct numbering {
    GHashTable *numbers;        /* from the address of a frame or a stack to its number */
    struct stack_table *labels; /* the frames of process labels, holder ids and reference paths */
    json_object *frames;
    GString *stacks; /* "caller,frame," for each stack */
    guint stack_count;
};

/* The parts of one snapshot. Ranges that end at the same moment have the same paths, which are stored once.
 */
enum part {
    PART_REPORT,
    PART_ENTRIES,
    PART_PATHS,
    PART_GAINS,
    PARTS
};

static guint remember(struct numbering *numbering, gconstpointer key, guint number)
{
    g_hash_table_insert(numbering->numbers, (gpointer)key, GUINT_TO_POINTER(number));
    return number;
}

static guint frame_number(struct numbering *numbering, const struct frame *frame)
{
    guint number = GPOINTER_TO_UINT(g_hash_table_lookup(numbering->numbers, frame));
    if (number || !frame)
        return number;
    json_object *fields = json_object_new_array();
    json_object_array_add(fields, json_text(frame->name));
    if (frame->path || frame->is_native) {
        json_object_array_add(fields, json_text(frame->short_path));
        json_object_array_add(fields, json_text(frame->path));
        json_object_array_add(fields, json_object_new_int(frame->line));
        json_object_array_add(fields, json_object_new_boolean(frame->in_library));
        json_object_array_add(fields, json_object_new_boolean(frame->is_native));
    }
    json_object_array_add(numbering->frames, fields);
    return remember(numbering, frame, json_object_array_length(numbering->frames));
}

static guint label_number(struct numbering *numbering, const char *text)
{
    return text ? frame_number(numbering, stack_table_label(numbering->labels, text)) : 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): stacks are of bounded depth. */
static guint stack_number(struct numbering *numbering, const struct stack *stack)
{
    guint number = GPOINTER_TO_UINT(g_hash_table_lookup(numbering->numbers, stack));
    if (number || !stack)
        return number;
    guint caller = stack_number(numbering, stack->caller);
    g_string_append_printf(numbering->stacks, "%u,%u,", caller, frame_number(numbering, stack->frame));
    return remember(numbering, stack, ++numbering->stack_count);
}

/* Makes a JSON array of numbers that each end in a comma, and frees them. The caller frees the result. */
static char *finish_list(GString *numbers)
{
    g_string_truncate(numbers, MAX(numbers->len, 1) - 1);
    return g_string_free(g_string_append_c(g_string_prepend_c(numbers, '['), ']'), FALSE);
}

static void append_entry(GString *numbers, struct numbering *numbering, const struct entry *entry)
{
    const uint64_t *bytes = entry->bytes;
    guint process = label_number(numbering, entry->process), stack = stack_number(numbering, entry->stack);
    guint estimate =
        entry->is_estimate && bytes[VIEW_LIVE] ? label_number(numbering, estimate_frame(entry).text) : 0;
    g_string_append_printf(numbers, "%u,%u,%u,%u,%u,%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",",
                           process, stack, frame_number(numbering, blamed_frame(entry->stack)), estimate,
                           entry->kind, bytes[VIEW_LIVE], bytes[VIEW_ALLOC], bytes[VIEW_PEAK],
                           bytes[VIEW_FAILURE]);
}

static void append_path(GString *numbers, struct numbering *numbering, const struct reference_path *path)
{
    g_auto(GStrv) steps = g_strsplit(path->text, ";", 0);
    const struct stack *stack = NULL;
    for (char **step = steps; *step; step++)
        stack = stack_table_push(numbering->labels, stack, stack_table_label(numbering->labels, *step));
    guint process = label_number(numbering, path->process), holder = label_number(numbering, path->holder_id);
    g_string_append_printf(numbers, "%u,%u,%u,%" PRIu64 ",%" PRIu64 ",", process,
                           stack_number(numbering, stack), holder, path->bytes, path->objects);
}

/* Returns the JSON text of each part. The caller frees the result. */
static GStrv parts_of(struct numbering *numbering, const struct snapshot *snapshot,
                      const struct report_options *options)
{
    GString *entries = g_string_new(NULL), *paths = g_string_new(NULL), *gains = g_string_new(NULL);
    for (guint i = 0; i < snapshot->entries->len; i++)
        append_entry(entries, numbering, snapshot_entry(snapshot, i));
    for (guint i = 0; snapshot->gpu && i < snapshot->gpu->entries->len; i++)
        append_entry(entries, numbering, snapshot_entry(snapshot->gpu, i));
    for (guint i = 0; snapshot->holders && i < snapshot->holders->paths->len; i++) {
        const struct reference_path *path = snapshot->holders->paths->pdata[i];
        append_path(paths, numbering, path);
        g_string_append_printf(gains, "%" PRIu64 ",", path->gained_bytes);
    }
    g_autoptr(json_object) report = page_report(snapshot, options);
    GStrv parts = g_new0(char *, PARTS + 1);
    parts[PART_REPORT] = g_strdup(json_compact(report));
    parts[PART_ENTRIES] = finish_list(entries);
    parts[PART_PATHS] = finish_list(paths);
    parts[PART_GAINS] = finish_list(gains);
    return parts;
}

/* Adds the text to `blobs`, deflated and in base64, unless it is there already. Returns its index. */
static json_object *store(json_object *blobs, GHashTable *indexes, const char *text)
{
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA1, text, -1);
    if (!g_hash_table_contains(indexes, hash)) {
        uLongf bytes = compressBound(strlen(text));
        g_autofree Bytef *deflated = g_malloc(bytes);
        if (compress2(deflated, &bytes, (const Bytef *)text, strlen(text), 3) != Z_OK)
            g_error("out of memory");
        g_hash_table_insert(indexes, g_strdup(hash), GSIZE_TO_POINTER(json_object_array_length(blobs)));
        g_autofree char *encoded = g_base64_encode(deflated, bytes);
        json_object_array_add(blobs, json_object_new_string(encoded));
    }
    return json_object_new_uint64(GPOINTER_TO_SIZE(g_hash_table_lookup(indexes, hash)));
}

static void add_ranges(json_object *page, struct numbering *numbering, const struct report_ranges *ranges)
{
    json_object *moments = json_add_array(page, "moments"), *by_ends = json_add_object(page, "ranges"),
                *blobs = json_add_array(page, "blobs");
    g_autoptr(GHashTable) indexes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    guint count = ranges ? ranges->seconds->len : 0;
    for (guint to = 0; to < count; to++) {
        json_object_array_add(moments, json_object_new_double(g_array_index(ranges->seconds, double, to)));
        for (guint from = to + 1 == count; from < to; from++) {
            scoped(snapshot) range = ranges->load(ranges->context, from, to);
            g_auto(GStrv) parts = range ? parts_of(numbering, range, &(struct report_options){0}) : NULL;
            json_object *list = parts ? json_add_array(by_ends, short_text("%u-%u", from, to).text) : NULL;
            for (enum part part = 0; parts && part < PARTS; part++)
                json_object_array_add(list, store(blobs, indexes, parts[part]));
        }
    }
}

void write_page_data(FILE *out, const struct snapshot *snapshot, const struct report_options *options)
{
    g_autoptr(GHashTable) numbers = g_hash_table_new(NULL, NULL);
    scoped(stack_table) labels = stack_table_new(UINT32_MAX);
    g_autoptr(json_object) page = json_object_new_object();
    struct numbering numbering = {numbers, labels, json_add_array(page, "frames"), g_string_new(NULL), 0};
    g_auto(GStrv) whole = parts_of(&numbering, snapshot, options);
    add_ranges(page, &numbering, options->ranges);
    json_object_object_add(page, "timeline", page_timeline(snapshot));
    json_object_object_add(page, "labels", page_labels());
    json_object_object_add(page, "is_served", json_object_new_boolean(options->is_served));
    g_autofree char *stacks = finish_list(numbering.stacks);
    /* The other members follow from after their opening brace. */
    fprintf(out, "{\"whole\":[%s,%s,%s,%s],\"stacks\":%s,%s", whole[PART_REPORT], whole[PART_ENTRIES],
            whole[PART_PATHS], whole[PART_GAINS], stacks, json_compact(page) + 1);
}
