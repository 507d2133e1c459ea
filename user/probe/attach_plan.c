#include "probe/attach_plan.h"

#include <link.h>

#include "arch/machine.h"
#include "base/log.h"

/* Libraries are recognised by these exported symbols, and never by their file names. */
#define LIBC_MARKER "__libc_start_main"
#define GLIBC_MARKER "gnu_get_libc_version"
/* Before 2.32, glibc's dynamic loader exported a malloc of its own, which must not be probed. */
#define LOADER_MARKER "_rtld_global"

struct module_finder *attach_plan_finder_new(void)
{
    static const char *const markers[] = {PYTHON_MARKER, "malloc", LOADER_HOOK, NULL};
    return module_finder_new(markers);
}

bool module_is_allocator(const struct module *module)
{
    return module_export(module, "malloc") && !module_export(module, LOADER_MARKER);
}

static bool find_allocators(struct attach_plan *plan, pid_t pid, GError **error)
{
    for (guint i = 0; i < plan->modules->len; i++) {
        const struct module *module = plan->modules->pdata[i];
        if (!module_is_allocator(module))
            continue;
        bool is_libc = module_export(module, LIBC_MARKER), is_glibc = module_export(module, GLIBC_MARKER);
        sites_add_allocator(plan->sites, module->binary, is_libc, is_glibc);
        shim_plan_add_allocator(plan->shim_plan, module, is_glibc);
        plan->has_glibc |= is_glibc;
        plan->has_other_malloc |= !is_glibc;
        if (is_glibc || (is_libc && !plan->libc))
            plan->libc = module;
    }
    return plan->libc ||
           fail_as(error, ERROR_NOT_PYTHON,
                   "process %d has not loaded glibc or musl; use a Python that is linked dynamically", pid);
}

static void find_loader(struct attach_plan *plan)
{
    for (guint i = 0; i < plan->modules->len; i++) {
        const struct module *module = plan->modules->pdata[i];
        uint64_t r_debug = module_export(module, "_r_debug");
        sites_add_loader(plan->sites, module->binary);
        if (r_debug && module_export(module, LOADER_HOOK))
            plan->loader_state = r_debug + offsetof(struct r_debug, r_state);
    }
}

static struct range eval_loop_range(const struct module *interpreter)
{
    struct symbol loop = binary_export(interpreter->binary, "_PyEval_EvalFrameDefault");
    return (struct range){interpreter->bias + loop.address, interpreter->bias + loop.address + loop.bytes};
}

struct attach_plan *attach_plan_open(struct module_finder *finder, const struct process *process,
                                     GError **error)
{
    scoped(attach_plan) plan = g_atomic_rc_box_new0(struct attach_plan);
    plan->sites = sites_new();
    plan->shim_plan = shim_plan_new();
    g_autoptr(GError) unreadable = NULL;
    plan->modules = modules_find(finder, process, &unreadable, error);
    if (!plan->modules)
        return NULL;
    /*
     * If a file could not be read, that is the likely reason for a missing interpreter or C library, and the
     * better error to report.
     */
    GError **absence_error = unreadable ? NULL : error;
    if (!interpreter_find(&plan->python, process, plan->modules, absence_error) ||
        !find_allocators(plan, process->pid, absence_error)) {
        if (unreadable)
            g_propagate_error(error, g_steal_pointer(&unreadable));
        return NULL;
    }
    plan->python.process = NULL;
    plan->loop = eval_loop_range(plan->python.module);
    find_loader(plan);
    sites_add_libc(plan->sites, plan->libc->binary);
    sites_add_python(plan->sites, &plan->python);
    shim_plan_add_python(plan->shim_plan, &plan->python);
    if (plan->has_glibc)
        plan->main_arena = glibc_main_arena(plan->libc);
    log_debug("process %d: found the C library %s, and %u allocator probe sites", process->pid,
              plan->libc->path, plan->sites->hot->len);
    return g_steal_pointer(&plan);
}

struct attach_plan *attach_plan_ref(struct attach_plan *plan)
{
    return g_atomic_rc_box_acquire(plan);
}

static void attach_plan_clear(gpointer pointer)
{
    struct attach_plan *plan = pointer;
    sites_free(plan->sites);
    shim_plan_free(plan->shim_plan);
    g_clear_pointer(&plan->modules, g_ptr_array_unref);
}

void attach_plan_free(struct attach_plan *plan)
{
    if (plan)
        g_atomic_rc_box_release_full(plan, attach_plan_clear);
}

/*
 * Returns the offset of glibc's pthread key blocks from the thread pointer, through which BPF finds the
 * calling thread's PyThreadState. Returns 0 if there is no such key to read, and BPF must search the
 * interpreter's thread lists instead.
 */
static int32_t pthread_key_blocks(const struct attach_plan *plan)
{
    if (!plan->has_glibc || plan->python.layout->frames.runtime_thread_key == NO_FIELD)
        return 0;
    /*
     * For debuggers, glibc describes a field of struct pthread with three numbers: its size in bits, its
     * element count and its offset.
     */
    uint32_t field[3] = {0}, pthread_bytes = 0;
    const struct binary *libc = plan->libc->binary;
    uint64_t description = binary_export(libc, "_thread_db_pthread_specific").address,
             size = binary_export(libc, "_thread_db_sizeof_pthread").address;
    if (description)
        binary_read(libc, description, field, sizeof(field));
    if (size)
        binary_read(libc, size, &pthread_bytes, sizeof(pthread_bytes));
    return machine_pthread_key_blocks(field[2], pthread_bytes);
}

struct python_description attach_plan_description(const struct attach_plan *plan)
{
    return (struct python_description){plan->loader_state, plan->python.runtime, plan->python.code_type,
                                       pthread_key_blocks(plan), plan->python.layout->frames};
}
