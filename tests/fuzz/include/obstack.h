/*
 * Replaces glibc's obstack.h in the libFuzzer builds. It allocates each block separately, so that ASan knows
 * where each one ends.
 */
#pragma once

#include <glib.h>

struct obstack {
    GPtrArray *blocks;
};

static inline void *obstack_alloc(struct obstack *stack, size_t bytes)
{
    void *block = g_malloc(MAX(bytes, 1));
    g_ptr_array_add(stack->blocks, block);
    return block;
}

#define obstack_begin(stack, chunk_bytes) ((stack)->blocks = g_ptr_array_new_with_free_func(g_free))
#define obstack_free(stack, first) g_ptr_array_unref((stack)->blocks)
