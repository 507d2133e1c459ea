#include "python/new_pool_symbol.h"

#include "arch/machine.h"
#include "pymalloc.h"
#include "python/allocator_tables.h"

/*
 * Only the code that sets a pool up stores this field of its header. Only the code that takes a block from a
 * pool in use loads it, and every allocation passes through that.
 */
#define LAST_OFFSET_FIELD (1ULL << offsetof(struct pool_header, last_offset))

/* _PyObject_Malloc may call it through pymalloc_alloc. */
#define CALL_DEPTH_MAX 2

static bool has(const GArray *functions, uint64_t function)
{
    for (guint i = 0; i < functions->len; i++) {
        if (g_array_index(functions, uint64_t, i) == function)
            return true;
    }
    return false;
}

/* Of the private functions that _PyObject_Malloc reaches, the only one that sets pools up; else 0. */
static uint64_t only_opener(const struct binary *python, uint64_t object_malloc)
{
    g_autoptr(GArray) functions = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    g_array_append_val(functions, object_malloc);
    uint64_t found = 0;
    for (guint next = 0, depth = 0; depth <= CALL_DEPTH_MAX; depth++) {
        for (guint end = functions->len; next < end; next++) {
            uint64_t function = g_array_index(functions, uint64_t, next);
            scoped(references) references = machine_references(python, function);
            bool allocates = references->loaded_fields & LAST_OFFSET_FIELD;
            bool opens = references->stored_fields & LAST_OFFSET_FIELD;
            /* Where it is inlined, even in part, a probe would miss pools or fire for every object. */
            if (opens && (allocates || !depth || found))
                return 0;
            found = opens ? function : found;
            for (guint i = 0; (allocates || !depth) && i < references->calls->len; i++) {
                uint64_t callee = g_array_index(references->calls, uint64_t, i);
                if (binary_in_text(python, callee) && !binary_exports_address(python, callee) &&
                    !has(functions, callee))
                    g_array_append_val(functions, callee);
            }
        }
    }
    return found;
}

struct symbol find_pool_opener(const struct binary *python, const struct python_layout *layout)
{
    /* In 3.8 it is still part of a function that every allocation passes. */
    if (layout->is_free_threaded || layout->minor < 9)
        return (struct symbol){0};
    uint64_t table = allocator_table_address(python, layout, DOMAIN_OBJECT);
    uint64_t object_malloc = allocator_first_function(python, table, OBJECT_MALLOC);
    struct symbol named = binary_local_function(python, "allocate_from_new_pool");
    uint64_t opener = object_malloc ? only_opener(python, object_malloc) : named.address;
    return opener == named.address ? named : (struct symbol){.address = opener};
}
