#include "capture/doctor_target.h"

#include "capture/find_python.h"
#include "probe/attach.h"

static void report_no_python(GArray *checks, const GError *error)
{
    struct check *check = doctor_result_add(checks, "process", OUTCOME_FAILED, "%s", error->message);
    if (error_is(error, ERROR_NO_PROCESS))
        check_set_container_fix(check, "--pid=host, or --pid=container:NAME",
                                "hostPID: true, or shareProcessNamespace: true");
    else if (error_is(error, ERROR_DENIED))
        check_set_container_fix(check,
                                "--cap-add=SYS_PTRACE --cap-add=DAC_READ_SEARCH --security-opt "
                                "apparmor=unconfined",
                                "securityContext.capabilities.add: [SYS_PTRACE, DAC_READ_SEARCH]");
}

static void check_allocators(GArray *checks, const struct attach_plan *plan, bool injects)
{
    g_autoptr(GString) text = g_string_new(plan->has_glibc ? "glibc" : "musl");
    for (guint i = 0; i < plan->modules->len; i++) {
        const struct module *module = plan->modules->pdata[i];
        if (module != plan->libc && module_is_allocator(module))
            g_string_append_printf(text, " and %s", module->path);
    }
    doctor_result_add(checks, "allocator", OUTCOME_OK, "%s", text->str);
    for (guint i = 0; !injects && i < plan->sites->caveats->len; i++)
        doctor_result_add(checks, "allocator", OUTCOME_NOTE, "%s", (char *)plan->sites->caveats->pdata[i]);
}

/*
 * Adds the result for one mode, and frees `error`. An error is only a note if the user did not ask for that
 * mode.
 */
static void report_mode(GArray *checks, const char *mode, bool is_wanted, GError *error)
{
    if (error)
        doctor_result_add(checks, mode, is_wanted ? OUTCOME_FAILED : OUTCOME_NOTE, "%s", error->message);
    else
        doctor_result_add(checks, mode, OUTCOME_OK, "this mode would work");
    g_clear_error(&error);
}

void check_target(GArray *checks, pid_t pid, const struct bpf_handle *bpf, struct bpf_settings settings)
{
    g_autoptr(GError) error = NULL;
    scoped(module_finder) finder = attach_plan_finder_new();
    scoped(process) process = find_python(finder, pid, settings.follow_children, &error);
    scoped(attach_plan) plan = process ? attach_plan_open(finder, process, &error) : NULL;
    if (!plan) {
        report_no_python(checks, error);
        return;
    }
    if (process->pid == pid)
        doctor_result_add(checks, "process", OUTCOME_OK, "%d can be read", pid);
    else
        doctor_result_add(checks, "process", OUTCOME_OK, "%d is not Python, but its descendant %d is", pid,
                          process->pid);
    doctor_result_add(checks, "interpreter", OUTCOME_OK, "CPython %s in %s", plan->python.layout->name,
                      plan->python.module->path);
    check_allocators(checks, plan, settings.injects);
    if (!bpf)
        return;
    check_can_read(bpf, plan, process, &error);
    report_mode(checks, "read-only", !settings.injects, g_steal_pointer(&error));
    shim_check_can_install(plan->shim_plan, process, &error);
    report_mode(checks, "--inject", settings.injects, g_steal_pointer(&error));
}
