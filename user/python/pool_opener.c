#include "python/pool_opener.h"

#include "target/machine.h"

/* PyMemAllocatorEx */
struct allocator_table {
    uint64_t context, malloc, calloc, realloc, free;
};

static uint64_t object_allocator_table(const struct binary *python, const struct python_layout *layout)
{
    if (layout->runtime_object_allocator != NO_FIELD)
        return binary_export(python, "_PyRuntime").address + layout->runtime_object_allocator;

    /* PyObject_Calloc is `_PyObject.calloc(_PyObject.ctx, ...)`, and touches nothing else. */
    scoped(references) references =
        machine_references(python, binary_export(python, "PyObject_Calloc").address);
    if (references->data->len < 2)
        return 0;
    uint64_t first = g_array_index(references->data, uint64_t, 0);
    uint64_t second = g_array_index(references->data, uint64_t, 1);
    uint64_t table = MIN(first, second);
    return MAX(first, second) == table + offsetof(struct allocator_table, calloc) ? table : 0;
}

/* It is the only function that _PyObject_Malloc calls and that the file keeps to itself. */
static uint64_t only_private_callee(const struct binary *python, uint64_t function)
{
    scoped(references) references = machine_references(python, function);
    uint64_t found = 0;
    for (guint i = 0; i < references->calls->len; i++) {
        uint64_t callee = g_array_index(references->calls, uint64_t, i);
        if (!binary_in_text(python, callee) || binary_exports_address(python, callee))
            continue;
        if (found)
            return 0;
        found = callee;
    }
    return found;
}

struct symbol find_pool_opener(const struct binary *python, const struct python_layout *layout)
{
    struct symbol named = binary_local_function(python, "allocate_from_new_pool");
    uint64_t table = named.address ? 0 : object_allocator_table(python, layout);
    if (!table)
        return named;
    /* From the file, because tracemalloc or a debug hook may have replaced the table in the process. */
    uint64_t object_malloc = binary_initial_pointer(python, table + offsetof(struct allocator_table, malloc));
    return (struct symbol){.address = object_malloc ? only_private_callee(python, object_malloc) : 0};
}
