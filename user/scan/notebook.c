#include "scan/notebook.h"

#include "base/text.h"
#include "proc/target_fs.h"
#include "python/dicts.h"
#include "scan/containers.h"
#include "scan/types.h"

/* Only the newest cells are read, and only this many lines of all of them together. */
#define CELLS_MAX 4096
#define LINES_MAX 65536
#define ENTRIES_MAX 1024
/* Indices for scan_field(). An entry of linecache.cache is the tuple (size, time, lines, name). */
#define METHOD_SELF 1
#define INT_DIGITS 1
#define ENTRY_LINES 2

static uint64_t find(struct scan_context *scan, struct entries entries, const char *key)
{
    return entries_find(&scan->python, &entries, key, ENTRIES_MAX);
}

static uint64_t attribute_of(struct scan_context *scan, uint64_t object, const char *name)
{
    return type_if_object(scan, object) ? find(scan, instance_entries(&scan->python, object), name) : 0;
}

static GStrv lines_of_entry(struct scan_context *scan, uint64_t entry, uint64_t *lines_left)
{
    g_autoptr(GStrvBuilder) lines = g_strv_builder_new();
    const struct type *type = type_if_object(scan, entry);
    uint64_t list = type && type->shape == SHAPE_TUPLE && scan_field(scan, entry, 0) > ENTRY_LINES
                        ? scan_word(scan, entry + type->shape_bytes + ENTRY_LINES * WORD)
                        : 0;
    uint64_t count = has_shape(scan, list, SHAPE_LIST) ? MIN(scan_field(scan, list, 0), *lines_left) : 0;
    *lines_left -= count;
    for (uint64_t i = 0; i < count; i++) {
        g_autofree char *text =
            text_if_str(scan, scan_word(scan, scan_field(scan, list, LIST_ITEMS) + i * WORD));
        g_autoptr(GString) line = g_string_new(NULL);
        append_printable(line, text ? g_strstrip(text) : "", "");
        clip_end(line, SOURCE_LINE_BYTES_MAX);
        g_strv_builder_add(lines, line->str);
    }
    return g_strv_builder_end(lines);
}

void notebook_read_cells(struct scan_context *scan, uint64_t main_globals, uint64_t linecache_globals,
                         struct process_sizes *sizes)
{
    uint64_t getter = find(scan, entries_if_dict(scan, main_globals), "get_ipython");
    uint64_t compiler = getter ? attribute_of(scan, scan_field(scan, getter, METHOD_SELF), "compile") : 0;
    struct entries numbers = entries_if_dict(scan, attribute_of(scan, compiler, "_filename_map"));
    for (uint64_t i = numbers.count - MIN(numbers.count, CELLS_MAX); i < numbers.count; i++) {
        uint64_t number = entry_value(&scan->python, &numbers, i);
        char *name = has_shape(scan, number, SHAPE_INT)
                         ? text_if_str(scan, entry_key(&scan->python, &numbers, i))
                         : NULL;
        struct cell cell = {(uint32_t)scan_field(scan, number, INT_DIGITS), name ? g_new0(char *, 1) : NULL};
        if (name)
            g_hash_table_insert(sizes->cells, name, g_memdup2(&cell, sizeof(cell)));
    }
    if (!g_hash_table_size(sizes->cells))
        return;
    struct entries cache =
        entries_if_dict(scan, find(scan, entries_if_dict(scan, linecache_globals), "cache"));
    uint64_t lines_left = LINES_MAX;
    for (uint64_t i = cache.count;
         i-- > cache.count - MIN(cache.count, 2 * CELLS_MAX) && scan_should_continue(scan);) {
        g_autofree char *name = text_if_str(scan, entry_key(&scan->python, &cache, i));
        struct cell *cell = name ? g_hash_table_lookup(sizes->cells, name) : NULL;
        if (!cell)
            continue;
        g_strfreev(cell->lines);
        cell->lines = lines_of_entry(scan, entry_value(&scan->python, &cache, i), &lines_left);
    }
}
