#include "scan/context.h"

#include "base/log.h"
#include "base/text.h"
#include "elf/data_segments.h"

/* scan_should_continue() reads the clock once in this many calls. */
#define ITERATIONS_PER_CHECK 256
#define REFRESH_INTERVAL_US 25000
#define NAMES_CACHED_MAX (1 << 18)
/* A larger array must lie within the target's mappings. A smaller one is accepted without that check. */
#define UNCHECKED_BYTES_MAX (64 << 10)

static GHashTable *address_table_new(GDestroyNotify free_value)
{
    return g_hash_table_new_full(NULL, NULL, NULL, free_value);
}

struct scan_context *scan_context_new(const struct interpreter *python, const struct process *parent,
                                      struct main_arena main_arena, char *const *source_roots,
                                      struct scan_progress *progress)
{
    struct scan_context *scan = g_new(struct scan_context, 1);
    *scan = (struct scan_context){
        .python = *python,
        .layout = python->layout,
        .header_bytes = python->layout->frames.object_type + WORD,
        .type_of_types = module_export(python->module, "PyType_Type"),
        .source_roots = source_roots,
        .texts = g_string_chunk_new(1 << 16),
        .types = address_table_new(g_free),
        .names = address_table_new(NULL),
        .codes = address_table_new(g_free),
        .classes = address_table_new(g_free),
        .progress = progress,
    };
    scan->python.reader = mem_reader_new(python->process, parent);
    scan->libraries = data_segments_find(scan->python.reader);
    for (guint i = 0; i < scan->libraries->len; i++) {
        struct range data = g_array_index(scan->libraries, struct data_segment, i).data;
        if (range_overlap(data, (struct range){python->runtime, python->runtime + 1}))
            scan->statics = data;
    }
    scan->heaps = heaps_new(scan->python.reader, scan->libraries, main_arena);
    return scan;
}

void scan_context_free(struct scan_context *scan)
{
    if (!scan)
        return;
    g_hash_table_unref(scan->classes);
    g_hash_table_unref(scan->codes);
    g_hash_table_unref(scan->names);
    g_hash_table_unref(scan->types);
    g_string_chunk_free(scan->texts);
    heaps_free(scan->heaps);
    g_array_unref(scan->libraries);
    mem_reader_free(scan->python.reader);
    g_free(scan);
}

void scan_stop(struct scan_context *scan, enum gap reason)
{
    if (!scan->is_stopped)
        log_debug("scan of process %d: stopping early (%s)", scan->python.process->pid, gap_keys[reason]);
    scan->stats.gaps[reason] += !scan->is_stopped;
    scan->is_stopped = true;
}

void scan_forget_rereads(struct scan_context *scan, const struct scan_stats *before)
{
    scan->stats.inline_bytes = before->inline_bytes;
    scan->stats.gaps[GAP_CHANGED] = before->gaps[GAP_CHANGED];
    scan->stats.gaps[GAP_LAYOUT] = before->gaps[GAP_LAYOUT];
}

uint64_t slot_read(struct scan_context *scan, struct slot slot)
{
    uint64_t word = 0;
    if (!mem_reader_peek(scan->python.reader, slot.address, &word, sizeof(word)))
        return 0;
    if (word == scan_word(scan, slot.address))
        return untagged(word);
    mem_reader_forget(scan->python.reader, slot.address);
    mem_reader_forget(scan->python.reader, slot.guard_address);
    return scan_word(scan, slot.guard_address) == slot.guard_value ? untagged(scan_word(scan, slot.address))
                                                                   : 0;
}

bool scan_should_continue(struct scan_context *scan)
{
    if (++scan->iterations % ITERATIONS_PER_CHECK ||
        g_get_monotonic_time() - scan->refreshed_us < REFRESH_INTERVAL_US)
        return !scan->is_stopped;
    scan->refreshed_us = g_get_monotonic_time();
    mem_reader_refresh(scan->python.reader);
    if (g_hash_table_size(scan->names) > NAMES_CACHED_MAX) {
        g_hash_table_remove_all(scan->names);
        memset(scan->recent_names, 0, sizeof(scan->recent_names));
    }
    if (scan->progress->is_cancelled)
        scan_stop(scan, GAP_INTERRUPTED);
    else if (mem_reader_stopped_near_oom(scan->python.reader))
        scan_stop(scan, GAP_NEAR_LIMIT);
    else if (!process_has_memory(scan->python.process))
        scan_stop(scan, GAP_ENDED);
    return !scan->is_stopped;
}

const char *scan_intern(struct scan_context *scan, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autoptr(GString) printable = g_string_new(NULL);
    append_printable(printable, text, ";");
    clip_middle(printable, NAME_BYTES_MAX);
    return g_string_chunk_insert_const(scan->texts, printable->str);
}

const char *scan_c_string(struct scan_context *scan, uint64_t address)
{
    char text[NAME_BYTES_MAX + 1] = "";
    for (size_t i = 0; i < NAME_BYTES_MAX && (!i || text[i - 1]); i++) {
        if (!mem_reader_read(scan->python.reader, address + i, &text[i], 1))
            return NULL;
    }
    return scan_intern(scan, "%s", text);
}

void ignore_memory(struct visitor *visitor G_GNUC_UNUSED, struct range range G_GNUC_UNUSED)
{
}

bool ignore_buffer(struct visitor *visitor G_GNUC_UNUSED, struct range range G_GNUC_UNUSED,
                   const char *name G_GNUC_UNUSED)
{
    return false;
}

bool scan_check_array(struct scan_context *scan, uint64_t start, uint64_t items, uint64_t item_bytes)
{
    uint64_t bytes;
    bool is_valid = (start < USER_ADDRESS_END || !items) &&
                    !__builtin_mul_overflow(items, item_bytes, &bytes) &&
                    (bytes <= UNCHECKED_BYTES_MAX ||
                     mem_reader_is_mapped(scan->python.reader, (struct range){start, start + bytes}));
    scan->stats.gaps[GAP_CHANGED] += !is_valid;
    return is_valid;
}

bool visit_memory(struct visitor *visitor, uint64_t start, uint64_t items, uint64_t item_bytes)
{
    bool is_valid = scan_check_array(visitor->scan, start, items, item_bytes);
    if (is_valid && start && items)
        visitor->memory(visitor, (struct range){start, start + items * item_bytes});
    return is_valid;
}
