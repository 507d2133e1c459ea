#include "python/interpreter.h"

struct version {
    unsigned major, minor;
};

/* Before 3.11 no symbol holds the version, but each release has an export that the one before it lacks. */
static const struct {
    const char *export;
    struct version version;
} first_exports[] = {
    {"Py_NewRef", {3, 10}}, {"PyCMethod_New", {3, 9}}, {"PyConfig_InitPythonConfig", {3, 8}},
    {"_PyRuntime", {3, 7}}, {"Py_FinalizeEx", {3, 6}}, {"PyString_Type", {2, 7}},
};

static uint64_t read_export(const struct binary *binary, const char *name, unsigned offset)
{
    uint64_t address = binary_export(binary, name).address;
    uint64_t value = 0;
    if (address)
        binary_read(binary, address + offset, &value, sizeof(value));
    return value;
}

static struct version version_of(const struct binary *binary)
{
    uint64_t packed = read_export(binary, "Py_Version", 0);
    if (packed)
        return (struct version){packed >> 24 & 0xff, packed >> 16 & 0xff};
    for (size_t i = 0; i < G_N_ELEMENTS(first_exports); i++) {
        if (binary_export(binary, first_exports[i].export).address)
            return first_exports[i].version;
    }
    return (struct version){0};
}

static bool refuse(GError **error, const struct process *process, const char *build, struct version version)
{
    g_autofree char *name = version.major ? g_strdup_printf("CPython %u.%u", version.major, version.minor)
                                          : g_strdup("an unknown Python");
    return fail(error,
                "process %d runs %s%s, which is not supported; use an ordinary build of " SUPPORTED_PYTHONS,
                process->pid, build, name);
}

static bool describe(struct interpreter *python, const struct process *process, const struct module *module,
                     GError **error)
{
    struct version version = version_of(module->binary);
    const struct python_layout *layout = python_layout(version.major, version.minor);
    uint64_t runtime = module_export(module, "_PyRuntime");
    if (binary_export(module->binary, "_Py_DecRefShared").address)
        return refuse(error, process, "free-threaded ", version);
    if (!layout || !runtime)
        return refuse(error, process, "", version);
    /* Build options that change the object header, such as --with-trace-refs, move every field. */
    if (read_export(module->binary, "PyCode_Type", layout->type_basic_size) != layout->frames.code_bytes)
        return refuse(error, process, "a special build of ", version);
    *python = (struct interpreter){process, module, layout, runtime};
    return true;
}

static bool is_started(const struct interpreter *python)
{
    return process_read_word(python->process, python->runtime + python->layout->runtime_interpreters) != 0;
}

bool interpreter_find(struct interpreter *python, const struct process *process, const GPtrArray *modules,
                      GError **error)
{
    /* An extension can bring in a second, unused libpython, so one that has started comes first. */
    *python = (struct interpreter){0};
    g_autoptr(GError) refusal = NULL;
    for (guint i = 0; i < modules->len; i++) {
        struct interpreter candidate = {0};
        if (!module_export(modules->pdata[i], PYTHON_MARKER) ||
            !describe(&candidate, process, modules->pdata[i], refusal ? NULL : &refusal))
            continue;
        if (is_started(&candidate)) {
            *python = candidate;
            return true;
        }
        if (!python->module)
            *python = candidate;
    }
    if (refusal) {
        g_propagate_error(error, g_steal_pointer(&refusal));
        return false;
    }
    if (python->module)
        return true;
    g_autofree char *name = process_status(process, "Name");
    return fail_as(error, ERROR_NOT_PYTHON,
                   "process %d (%s) is not Python; find the right PID with `pgrep -af python`", process->pid,
                   name);
}

uint64_t interpreter_code_destructor(const struct interpreter *python)
{
    const struct binary *binary = python->module->binary;
    return binary_initial_pointer(binary, binary_export(binary, "PyCode_Type").address +
                                              python->layout->type_dealloc);
}
