#include "profile/keeping_line.h"

struct source_line source_line_of(const struct frame *frame, const char *source)
{
    if (!frame)
        return (struct source_line){0};
    return (struct source_line){frame->name, frame->path ? frame->short_path : NULL,
                                frame->path, source,
                                frame->line, frame->in_library};
}

struct source_line source_line_copy(struct source_line line, GStringChunk *texts)
{
    const char **fields[] = {&line.function, &line.short_path, &line.path, &line.source};
    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++)
        *fields[i] = g_string_chunk_insert_const(texts, *fields[i] ? *fields[i] : "");
    return line;
}

bool source_line_equal(const struct source_line *a, const struct source_line *b)
{
    return a->path && *a->path && g_strcmp0(a->path, b->path) == 0 && a->line == b->line;
}
