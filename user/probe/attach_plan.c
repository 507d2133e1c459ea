#include "probe/attach_plan.h"

#include <link.h>

#include "arch/machine.h"

#define LIBC_MARKER "__libc_start_main"
#define GLIBC_MARKER "gnu_get_libc_version"
/* Before 2.32, glibc's dynamic loader exported a malloc of its own. */
#define LOADER_MARKER "_rtld_global"

struct module_finder *program_finder_new(void)
{
    static const char *const markers[] = {PYTHON_MARKER, "malloc", LOADER_HOOK, NULL};
    return module_finder_new(markers);
}

bool module_is_allocator(const struct module *module)
{
    return module_export(module, "malloc") && !module_export(module, LOADER_MARKER);
}

static bool find_allocators(struct program *program, pid_t pid, GError **error)
{
    for (guint i = 0; i < program->modules->len; i++) {
        const struct module *module = program->modules->pdata[i];
        if (!module_is_allocator(module))
            continue;
        bool is_libc = module_export(module, LIBC_MARKER), is_glibc = module_export(module, GLIBC_MARKER);
        sites_add_allocator(program->sites, module->binary, is_libc, is_glibc);
        gate_plan_add_allocator(program->plan, module, is_glibc);
        program->has_glibc |= is_glibc;
        program->has_other_malloc |= !is_glibc;
        if (is_glibc || (is_libc && !program->libc))
            program->libc = module;
    }
    return program->libc ||
           fail_as(error, ERROR_NOT_PYTHON,
                   "process %d has not loaded glibc or musl; use a Python that is linked dynamically", pid);
}

static void find_loader(struct program *program)
{
    for (guint i = 0; i < program->modules->len; i++) {
        const struct module *module = program->modules->pdata[i];
        uint64_t record = module_export(module, "_r_debug");
        sites_add_loader(program->sites, module->binary);
        if (record && module_export(module, LOADER_HOOK))
            program->loader_state = record + offsetof(struct r_debug, r_state);
    }
}

static struct range loop_of(const struct module *interpreter)
{
    struct symbol loop = binary_export(interpreter->binary, "_PyEval_EvalFrameDefault");
    return (struct range){interpreter->bias + loop.address, interpreter->bias + loop.address + loop.bytes};
}

struct program *program_open(struct module_finder *finder, const struct process *process, GError **error)
{
    scoped(program) program = g_rc_box_new0(struct program);
    program->sites = sites_new();
    program->plan = gate_plan_new();
    g_autoptr(GError) unreadable = NULL;
    program->modules = modules_find(finder, process, &unreadable, error);
    if (!program->modules)
        return NULL;
    GError **if_absent = unreadable ? NULL : error;
    if (!interpreter_find(&program->python, process, program->modules, if_absent) ||
        !find_allocators(program, process->pid, if_absent)) {
        if (unreadable)
            g_propagate_error(error, g_steal_pointer(&unreadable));
        return NULL;
    }
    program->python.process = NULL;
    program->loop = loop_of(program->python.module);
    find_loader(program);
    sites_add_libc(program->sites, program->libc->binary);
    sites_add_python(program->sites, &program->python);
    gate_plan_add_python(program->plan, &program->python);
    if (program->has_glibc)
        program->main_arena = glibc_main_arena(program->libc);
    return g_steal_pointer(&program);
}

struct program *program_share(struct program *program)
{
    return g_rc_box_acquire(program);
}

static void program_clear(gpointer pointer)
{
    struct program *program = pointer;
    sites_free(program->sites);
    gate_plan_free(program->plan);
    g_clear_pointer(&program->modules, g_ptr_array_unref);
}

void program_free(struct program *program)
{
    if (program)
        g_rc_box_release_full(program, program_clear);
}

/* 0 where BPF must search the interpreter's lists for a thread. */
static uint32_t pthread_key_blocks(const struct program *program)
{
    if (!program->has_glibc || program->python.layout->frames.runtime_thread_key == NO_FIELD)
        return 0;
    /* For debuggers, glibc describes a field of struct pthread as its bits, its count and its offset. */
    uint32_t field[3] = {0, 0, machine_pthread_key_blocks};
    uint64_t description = binary_export(program->libc->binary, "_thread_db_pthread_specific").address;
    if (description)
        binary_read(program->libc->binary, description, field, sizeof(field));
    return field[2];
}

struct python_description program_description(const struct program *program)
{
    return (struct python_description){program->loader_state, program->python.runtime,
                                       module_export(program->python.module, "PyCode_Type"),
                                       pthread_key_blocks(program), program->python.layout->frames};
}
