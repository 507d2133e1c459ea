#include "python/interpreter.h"

#include "base/log.h"

/*
 * The release level of a release candidate in PY_VERSION_HEX. Layouts can still change after an alpha or a
 * beta, so those get version names of their own.
 */
#define RELEASE_CANDIDATE 0xc

/*
 * Before 3.11 no symbol holds the version, but each release exports a symbol that the release before it
 * lacks. The newest comes first.
 */
static const struct {
    const char *export, *version;
} first_exports[] = {
    {"Py_NewRef", "3.10"}, {"PyCMethod_New", "3.9"}, {"PyConfig_InitPythonConfig", "3.8"},
    {"_PyRuntime", "3.7"}, {"Py_FinalizeEx", "3.6"}, {"PyString_Type", "2.7"},
};

/* Returns the word that the file has at this offset into an exported variable, or 0 if it has none. */
static uint64_t read_export(const struct binary *binary, const char *name, unsigned offset)
{
    uint64_t address = binary_export(binary, name).address;
    uint64_t value = 0;
    if (address)
        binary_read(binary, address + offset, &value, sizeof(value));
    return value;
}

char *interpreter_version(const struct binary *binary)
{
    unsigned packed = read_export(binary, "Py_Version", 0), level = packed >> 4 & 15;
    const char *build = binary_export(binary, "_Py_DecRefShared").address ? "t" : "";
    if (packed && level < RELEASE_CANDIDATE)
        return g_strdup_printf("%u.%u.%u%x%u%s", packed >> 24, packed >> 16 & 0xff, packed >> 8 & 0xff, level,
                               packed & 15, build);
    if (packed)
        return g_strdup_printf("%u.%u%s", packed >> 24, packed >> 16 & 0xff, build);
    for (size_t i = 0; i < G_N_ELEMENTS(first_exports); i++) {
        if (binary_export(binary, first_exports[i].export).address)
            return g_strdup(first_exports[i].version);
    }
    return NULL;
}

/*
 * Checks the binary against the layout, because a patch or a build option such as --with-trace-refs can move
 * fields. Returns the name of the first field or structure that differs, or NULL if none does.
 */
static const char *moved_field(const struct binary *binary, const struct python_layout *layout)
{
    uint64_t runtime = binary_export(binary, "_PyRuntime").address;
    for (const struct published_offset *entry = layout->published; entry->name; entry++) {
        uint64_t value;
        if (binary_read(binary, runtime + entry->offset, &value, sizeof(value)) != sizeof(value) ||
            value != entry->value)
            return entry->name;
    }
    if (read_export(binary, "PyCode_Type", layout->type_basic_size) != layout->frames.code_bytes)
        return "PyCodeObject";
    return runtime ? NULL : "_PyRuntime";
}

/* Returns the layout of this build, or NULL with `error` set if the build is not supported. */
static const struct python_layout *layout_of(const struct binary *binary, pid_t pid, GError **error)
{
    g_autofree char *version = interpreter_version(binary);
    const struct python_layout *layout = version ? python_layout(version) : NULL;
    const char *moved = layout ? moved_field(binary, layout) : NULL;
    if (moved)
        fail(error,
             "process %d runs a build of CPython %s whose %s is not laid out as in a standard build; "
             "use a Python built without patches or options such as --with-trace-refs",
             pid, version, moved);
    else if (!layout)
        fail(error, "process %d runs %s%s, which is not supported; use " SUPPORTED_PYTHONS, pid,
             version ? "CPython " : "an unknown Python", version ? version : "");
    return moved ? NULL : layout;
}

bool interpreter_has_started(const struct interpreter *python)
{
    return process_read_word(python->process,
                             python->runtime + python->layout->frames.runtime_interpreters) != 0;
}

bool interpreter_find(struct interpreter *python, const struct process *process, const GPtrArray *modules,
                      GError **error)
{
    /*
     * An extension module can load a second libpython that is never used. So a runtime that has started is
     * preferred. Failing that, an unsupported one is reported, since it may be the one that runs.
     */
    *python = (struct interpreter){0};
    g_autoptr(GError) unsupported = NULL;
    for (guint i = 0; i < modules->len; i++) {
        const struct module *module = modules->pdata[i];
        if (!module_export(module, PYTHON_MARKER))
            continue;
        const struct python_layout *layout =
            layout_of(module->binary, process->pid, unsupported ? NULL : &unsupported);
        if (!layout)
            continue;
        struct interpreter candidate = {process, module, layout,
                                        .runtime = module_export(module, "_PyRuntime"),
                                        .code_type = module_export(module, "PyCode_Type")};
        if (interpreter_has_started(&candidate)) {
            *python = candidate;
            return true;
        }
        log_debug("process %d: CPython %s in %s has not started", process->pid, layout->name, module->path);
        if (!python->module)
            *python = candidate;
    }
    if (unsupported) {
        g_propagate_error(error, g_steal_pointer(&unsupported));
        return false;
    }
    if (python->module)
        return true;
    g_autofree char *name = process_status(process, "Name");
    return fail_as(error, ERROR_NOT_PYTHON,
                   "process %d (%s) is not Python; find the right PID with `pyheapbpf ps`", process->pid,
                   name);
}

uint64_t interpreter_code_destructor(const struct interpreter *python)
{
    const struct binary *binary = python->module->binary;
    return binary_initial_pointer(binary, binary_export(binary, "PyCode_Type").address +
                                              python->layout->type_dealloc);
}
