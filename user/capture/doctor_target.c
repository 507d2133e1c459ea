#include "capture/doctor_target.h"

#include "probe/attach.h"
#include "capture/find_python.h"

static void report_no_python(GArray *checks, const GError *error)
{
    struct check *check = checklist_add(checks, "process", OUTCOME_FAILED, "%s", error->message);
    if (error_is(error, ERROR_NO_PROCESS))
        check_set_container_fix(check, "--pid=host, or --pid=container:NAME",
                                "hostPID: true, or shareProcessNamespace: true");
    else if (error_is(error, ERROR_DENIED))
        check_set_container_fix(check,
                                "--cap-add=SYS_PTRACE --cap-add=DAC_READ_SEARCH --security-opt "
                                "apparmor=unconfined",
                                "securityContext.capabilities.add: [SYS_PTRACE, DAC_READ_SEARCH]");
}

static void check_allocators(GArray *checks, const struct program *program, bool injects)
{
    g_autoptr(GString) text = g_string_new(program->has_glibc ? "glibc" : "musl");
    for (guint i = 0; i < program->modules->len; i++) {
        const struct module *module = program->modules->pdata[i];
        if (module != program->libc && module_is_allocator(module))
            g_string_append_printf(text, " and %s", module->path);
    }
    checklist_add(checks, "allocator", OUTCOME_OK, "%s", text->str);
    for (guint i = 0; !injects && i < program->sites->caveats->len; i++)
        checklist_add(checks, "allocator", OUTCOME_NOTE, "%s", (char *)program->sites->caveats->pdata[i]);
}

/* Takes the error. */
static void report_mode(GArray *checks, const char *mode, bool is_wanted, GError *error)
{
    if (error)
        checklist_add(checks, mode, is_wanted ? OUTCOME_FAILED : OUTCOME_NOTE, "%s", error->message);
    else
        checklist_add(checks, mode, OUTCOME_OK, "nothing stands in the way");
    g_clear_error(&error);
}

void check_target(GArray *checks, pid_t pid, const struct kernel *kernel, struct kernel_settings settings)
{
    g_autoptr(GError) error = NULL;
    scoped(module_finder) finder = program_finder_new();
    scoped(process) process = find_python(finder, pid, settings.follow_children, &error);
    scoped(program) program = process ? program_open(finder, process, &error) : NULL;
    if (!program) {
        report_no_python(checks, error);
        return;
    }
    if (process->pid == pid)
        checklist_add(checks, "process", OUTCOME_OK, "%d can be read", pid);
    else
        checklist_add(checks, "process", OUTCOME_OK, "%d is not Python, but %d below it is", pid,
                      process->pid);
    checklist_add(checks, "interpreter", OUTCOME_OK, "CPython %s in %s", program->python.layout->name,
                  program->python.module->path);
    check_allocators(checks, program, settings.injects);
    if (!kernel)
        return;
    check_can_read(kernel, program, process, &error);
    report_mode(checks, "read-only", !settings.injects, g_steal_pointer(&error));
    gate_check_can_install(program->plan, process, &error);
    report_mode(checks, "--inject", settings.injects, g_steal_pointer(&error));
}
