#include "inject/plan.h"

#include <string.h>

struct shim_plan *shim_plan_new(void)
{
    struct shim_plan *plan = g_new(struct shim_plan, 1);
    *plan = (struct shim_plan){.hooks = g_array_new(FALSE, FALSE, sizeof(struct hook)),
                               .anchors = g_array_new(FALSE, FALSE, sizeof(uint64_t))};
    return plan;
}

void shim_plan_free(struct shim_plan *plan)
{
    if (!plan)
        return;
    g_array_unref(plan->hooks);
    g_array_unref(plan->anchors);
    g_free(plan);
}

/*
 * If the plan has no code cave yet, this takes the end of the last page of the module's code, if that is
 * unused.
 */
static void find_code_cave(struct shim_plan *plan, const struct module *module)
{
    struct range slack = binary_code_padding(module->binary);
    struct code_cave cave = {.address = slack.end - sizeof(cave.original) + module->bias};
    if (plan->cave.address || slack.end - slack.start < sizeof(cave.original))
        return;
    /* A short read is fine: the part of a page that lies past the end of the file is mapped as zeros. */
    uint64_t offset = binary_file_offset(module->binary, slack.start - 1) + 1 + slack.end - slack.start;
    if (pread(binary_fd(module->binary), cave.original, sizeof(cave.original),
              (off_t)(offset - sizeof(cave.original))) >= 0)
        plan->cave = cave;
}

/*
 * Returns a function that allocates like the given operator new but returns NULL on failure, or 0 if there is
 * none. mimalloc's nothrow operators can still throw if it was built as C, so its C functions are preferred.
 */
static uint64_t find_nothrow_function(const struct module *module, const char *operator_name)
{
    bool is_aligned = strstr(operator_name, "align_val_t");
    uint64_t mimalloc = module_export(module, is_aligned ? "mi_malloc_aligned" : "mi_malloc");
    return mimalloc ? mimalloc
                    : module_export(module, is_aligned ? "_ZnwmSt11align_val_tRKSt9nothrow_t"
                                                       : "_ZnwmRKSt9nothrow_t");
}

static bool is_hooked(const struct shim_plan *plan, uint64_t function)
{
    for (guint i = 0; i < plan->hooks->len; i++) {
        if (g_array_index(plan->hooks, struct hook, i).detour.function == function)
            return true;
    }
    return false;
}

void shim_plan_add_allocator(struct shim_plan *plan, const struct module *module, bool is_glibc)
{
    for (const struct named_function *function = allocator_functions; function->name; function++) {
        struct symbol symbol = binary_export(module->binary, function->name);
        struct hook hook = {.role = function->role, .is_glibc = is_glibc, .area = plan->anchors->len};
        hook.nothrow_function =
            symbol.address && hook.role == PROBE_NEW ? find_nothrow_function(module, function->name) : 0;
        if (!symbol.address || is_hooked(plan, symbol.address + module->bias) ||
            (is_glibc && glibc_forwards_to_free(function->name)))
            continue;
        if (detour_plan(&hook.detour, module->binary, symbol, module->bias) &&
            (hook.role != PROBE_NEW || hook.nothrow_function))
            g_array_append_val(plan->hooks, hook);
        else
            plan->unhookable = function->name;
    }
    g_array_append_vals(plan->anchors, &(uint64_t){module_export(module, "malloc")}, 1);
    find_code_cave(plan, module);
}

void shim_plan_add_python(struct shim_plan *plan, const struct interpreter *python)
{
    const struct binary *binary = python->module->binary;
    uint64_t bias = python->module->bias;
    find_code_cave(plan, python->module);
    uint64_t raw = allocator_table_address(binary, python->layout, DOMAIN_RAW);
    plan->raw_malloc = allocator_initial_function(binary, raw, OBJECT_MALLOC) + bias;
    plan->is_free_threaded = python->layout->is_free_threaded;
    uint64_t tables[HOOKED_TABLES], functions[HOOKED_TABLES][OBJECT_FUNCTIONS];
    for (int table = 0; table < HOOKED_TABLES; table++) {
        uint64_t address = allocator_table_address(binary, python->layout, DOMAIN_MEM + table);
        for (enum object_function function = 0; function < OBJECT_FUNCTIONS; function++) {
            uint64_t first = allocator_initial_function(binary, address, function);
            if (!binary_in_text(binary, first))
                return;
            functions[table][function] = first + bias;
        }
        tables[table] = address + bias;
    }
    /* With the GIL, both tables share one set of wrappers, so they must hold the same functions. */
    if (!plan->is_free_threaded && memcmp(functions[0], functions[1], sizeof(functions[0])) != 0)
        return;
    memcpy(plan->tables, tables, sizeof(tables));
    /*
     * A build without pymalloc has malloc in all three tables, and the hook on malloc already sees its
     * objects.
     */
    if (functions[0][OBJECT_MALLOC] != plan->raw_malloc)
        memcpy(plan->table_functions, functions, sizeof(functions));
}
