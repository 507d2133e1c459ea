#include "profile/process_sizes.h"

#include "base/units.h"

static void path_size_clear(gpointer path)
{
    g_clear_pointer(&((struct path_size *)path)->containers, g_array_unref);
}

static void cell_free(gpointer cell)
{
    g_strfreev(((struct cell *)cell)->lines);
    g_free(cell);
}

struct process_sizes *process_sizes_new(pid_t pid, const char *program, const char *label, int64_t rank)
{
    struct process_sizes *sizes = g_rc_box_new(struct process_sizes);
    GStringChunk *texts = g_string_chunk_new(1 << 14);
    *sizes = (struct process_sizes){
        .pid = pid,
        .rank = rank,
        .program = g_string_chunk_insert(texts, program),
        .label = g_string_chunk_insert(texts, label),
        .paths = g_array_new(FALSE, FALSE, sizeof(struct path_size)),
        .indexes = g_hash_table_new(NULL, NULL),
        .moves = g_array_new(FALSE, FALSE, sizeof(struct path_move)),
        .samples = g_array_new(FALSE, FALSE, sizeof(struct path_sample)),
        .descriptors = g_array_new(FALSE, FALSE, sizeof(struct path_descriptor)),
        .cells = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, cell_free),
        .texts = texts,
    };
    g_array_set_clear_func(sizes->paths, path_size_clear);
    return sizes;
}

struct process_sizes *process_sizes_ref(struct process_sizes *sizes)
{
    return g_rc_box_acquire(sizes);
}

static void process_sizes_clear(gpointer pointer)
{
    struct process_sizes *sizes = pointer;
    g_hash_table_unref(sizes->cells);
    g_array_unref(sizes->descriptors);
    g_array_unref(sizes->samples);
    g_array_unref(sizes->moves);
    g_hash_table_unref(sizes->indexes);
    g_array_unref(sizes->paths);
    g_string_chunk_free(sizes->texts);
}

void process_sizes_free(struct process_sizes *sizes)
{
    if (sizes)
        g_rc_box_release_full(sizes, process_sizes_clear);
}

struct path_size *process_sizes_find(const struct process_sizes *sizes, uint64_t id)
{
    guint entry = sizes ? GPOINTER_TO_UINT(g_hash_table_lookup(sizes->indexes, GSIZE_TO_POINTER(id))) : 0;
    return entry ? process_sizes_path(sizes, entry - 1) : NULL;
}

void process_sizes_name_cell(const struct process_sizes *sizes, struct source_line *line, GStringChunk *texts)
{
    const struct cell *cell = line->path ? g_hash_table_lookup(sizes->cells, line->path) : NULL;
    if (!cell)
        return;
    line->short_path =
        g_string_chunk_insert_const(texts, short_text("Cell In[%" G_GINT64_FORMAT "]", cell->number).text);
    if (line->line >= 1 && line->line <= g_strv_length(cell->lines))
        line->source = g_string_chunk_insert_const(texts, cell->lines[line->line - 1]);
}
