#include "scan/context.h"

#include "base/text.h"
#include "elf/data_segments.h"

#define PACES_PER_CHECK 256
#define FRESH_US 25000
#define NAMES_CACHED_MAX (1 << 18)
/* No more than this is taken on trust. */
#define UNCHECKED_BYTES_MAX (64 << 10)

static GHashTable *by_address(GDestroyNotify free_value)
{
    return g_hash_table_new_full(NULL, NULL, NULL, free_value);
}

struct heap *heap_new(const struct interpreter *python, const struct process *parent,
                      char *const *source_roots, struct scan_progress *progress)
{
    struct heap *heap = g_new(struct heap, 1);
    *heap = (struct heap){
        .python = *python,
        .layout = python->layout,
        .header_bytes = python->layout->frames.object_type + WORD,
        .type_of_types = module_export(python->module, "PyType_Type"),
        .source_roots = source_roots,
        .texts = g_string_chunk_new(1 << 16),
        .types = by_address(g_free),
        .names = by_address(NULL),
        .codes = by_address(g_free),
        .classes = by_address(NULL),
        .progress = progress,
    };
    heap->python.reader = reader_new(python->process, parent);
    heap->libraries = libraries_find(heap->python.reader);
    for (guint i = 0; i < heap->libraries->len; i++) {
        struct range data = g_array_index(heap->libraries, struct library, i).data;
        if (range_overlap(data, (struct range){python->runtime, python->runtime + 1}))
            heap->statics = data;
    }
    return heap;
}

void heap_free(struct heap *heap)
{
    if (!heap)
        return;
    g_hash_table_unref(heap->classes);
    g_hash_table_unref(heap->codes);
    g_hash_table_unref(heap->names);
    g_hash_table_unref(heap->types);
    g_string_chunk_free(heap->texts);
    g_array_unref(heap->libraries);
    reader_free(heap->python.reader);
    g_free(heap);
}

void heap_stop(struct heap *heap, enum gap reason)
{
    heap->facts.gaps[reason] += !heap->is_stopped;
    heap->is_stopped = true;
}

bool heap_goes_on(struct heap *heap)
{
    if (++heap->paces % PACES_PER_CHECK || g_get_monotonic_time() - heap->refreshed_us < FRESH_US)
        return !heap->is_stopped;
    heap->refreshed_us = g_get_monotonic_time();
    reader_refresh(heap->python.reader);
    if (g_hash_table_size(heap->names) > NAMES_CACHED_MAX)
        g_hash_table_remove_all(heap->names);
    if (heap->progress->is_cancelled)
        heap_stop(heap, GAP_INTERRUPTED);
    else if (reader_is_held_off(heap->python.reader))
        heap_stop(heap, GAP_NEAR_LIMIT);
    else if (!process_has_memory(heap->python.process))
        heap_stop(heap, GAP_ENDED);
    return !heap->is_stopped;
}

const char *heap_text(struct heap *heap, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autoptr(GString) printable = g_string_new(NULL);
    append_printable(printable, text, ";");
    clip_middle(printable, NAME_BYTES_MAX);
    return g_string_chunk_insert_const(heap->texts, printable->str);
}

const char *heap_c_text(struct heap *heap, uint64_t address)
{
    char text[NAME_BYTES_MAX + 1] = "";
    for (size_t i = 0; i < NAME_BYTES_MAX && (!i || text[i - 1]); i++) {
        if (!reader_read(heap->python.reader, address + i, &text[i], 1))
            return NULL;
    }
    return heap_text(heap, "%s", text);
}

bool heap_has_room(struct heap *heap, uint64_t start, uint64_t items, uint64_t item_bytes)
{
    uint64_t bytes;
    bool has_room = (start < USER_ADDRESS_END || !items) &&
                    !__builtin_mul_overflow(items, item_bytes, &bytes) &&
                    (bytes <= UNCHECKED_BYTES_MAX ||
                     reader_is_mapped(heap->python.reader, (struct range){start, start + bytes}));
    heap->facts.gaps[GAP_CHANGED] += !has_room;
    return has_room;
}

bool visit_memory(struct visitor *visitor, uint64_t start, uint64_t items, uint64_t item_bytes)
{
    bool has_room = heap_has_room(visitor->heap, start, items, item_bytes);
    if (has_room && start && items)
        visitor->memory(visitor, (struct range){start, start + items * item_bytes});
    return has_room;
}
