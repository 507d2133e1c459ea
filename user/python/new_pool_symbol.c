#include "python/new_pool_symbol.h"

#include "arch/machine.h"
#include "pymalloc.h"
#include "python/allocator_tables.h"

/*
 * Functions are recognized by how they use maxnextoffset in a pool's header. Only the code that sets up a
 * pool stores that field. Only the code that takes a block from a pool in use loads it, and that code is on
 * the path of every allocation.
 */
#define LAST_OFFSET_FIELD (1ULL << offsetof(struct pool_header, last_offset))

/* _PyObject_Malloc calls allocate_from_new_pool directly or through pymalloc_alloc. */
#define CALL_DEPTH_MAX 2

static bool contains(const GArray *functions, uint64_t function)
{
    for (guint i = 0; i < functions->len; i++) {
        if (g_array_index(functions, uint64_t, i) == function)
            return true;
    }
    return false;
}

/*
 * Searches the unexported functions that _PyObject_Malloc calls, breadth first, for one that sets up pools.
 * Returns its address, or 0 unless there is exactly one and it is separate from the allocation path.
 */
static uint64_t find_by_disassembly(const struct binary *python, uint64_t object_malloc)
{
    g_autoptr(GArray) functions = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    g_array_append_val(functions, object_malloc);
    uint64_t found = 0;
    for (guint next = 0, depth = 0; depth <= CALL_DEPTH_MAX; depth++) {
        for (guint end = functions->len; next < end; next++) {
            uint64_t function = g_array_index(functions, uint64_t, next);
            scoped(references) references = machine_references(python, function);
            bool allocates = references->loaded_fields & LAST_OFFSET_FIELD;
            bool sets_up_pool = references->stored_fields & LAST_OFFSET_FIELD;
            /* If the setup is inlined, even in part, a probe would miss pools or fire for every object. */
            if (sets_up_pool && (allocates || !depth || found))
                return 0;
            found = sets_up_pool ? function : found;
            for (guint i = 0; (allocates || !depth) && i < references->calls->len; i++) {
                uint64_t callee = g_array_index(references->calls, uint64_t, i);
                if (binary_in_text(python, callee) && !binary_exports_address(python, callee) &&
                    !contains(functions, callee))
                    g_array_append_val(functions, callee);
            }
        }
    }
    return found;
}

struct symbol find_new_pool_function(const struct binary *python, const struct python_layout *layout)
{
    /*
     * A free-threaded build has no pools. In 3.8, pools are set up inside a function that every allocation
     * calls.
     */
    if (layout->is_free_threaded || layout->minor < 9)
        return (struct symbol){0};
    uint64_t table = allocator_table_address(python, layout, DOMAIN_OBJECT);
    uint64_t object_malloc = allocator_initial_function(python, table, OBJECT_MALLOC);
    struct symbol named = binary_local_function(python, "allocate_from_new_pool");
    uint64_t address = object_malloc ? find_by_disassembly(python, object_malloc) : named.address;
    return address == named.address ? named : (struct symbol){.address = address};
}
