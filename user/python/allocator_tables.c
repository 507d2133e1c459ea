#include "python/allocator_tables.h"

#include "arch/machine.h"

static bool refers_to(const struct references *references, uint64_t address)
{
    for (guint i = 0; i < references->data->len; i++) {
        if (g_array_index(references->data, uint64_t, i) == address)
            return true;
    }
    return false;
}

uint64_t allocator_table_address(const struct binary *python, const struct python_layout *layout,
                                 enum allocator_domain domain)
{
    /* From 3.12, the three tables are consecutive members of _PyRuntime. */
    if (layout->runtime_object_allocator != NO_FIELD)
        return binary_export(python, "_PyRuntime").address + layout->runtime_object_allocator -
               (DOMAIN_OBJECT - domain) * sizeof(struct allocator_table);

    /*
     * Before 3.12, each table is a static variable, which is found from the code that uses it. Each of these
     * functions begins with `table.calloc(table.ctx, ...)`, or with a test of whether it can inline that
     * call. So it refers both to the start of the table and to its calloc entry.
     */
    static const char *const callers[] = {"PyMem_RawCalloc", "PyMem_Calloc", "PyObject_Calloc"};
    scoped(references) references =
        machine_references(python, binary_export(python, callers[domain]).address);
    for (guint i = 0; i < references->data->len; i++) {
        uint64_t table = g_array_index(references->data, uint64_t, i) -
                         offsetof(struct allocator_table, functions[OBJECT_CALLOC]);
        if (refers_to(references, table) &&
            binary_in_text(python, allocator_initial_function(python, table, OBJECT_CALLOC)))
            return table;
    }
    return 0;
}

uint64_t allocator_initial_function(const struct binary *python, uint64_t table,
                                    enum object_function function)
{
    uint64_t word = table + offsetof(struct allocator_table, functions) + function * sizeof(uint64_t);
    return table ? binary_initial_pointer(python, word) : 0;
}
