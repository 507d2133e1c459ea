#include "capture/doctor_host.h"

#include <string.h>
#include <sys/prctl.h>
#include <sys/utsname.h>

#include "base/privilege.h"
#include "probe/probe_cost.h"

#define NO_STAND_IN (-1)

static const struct need {
    int capability, stand_in;
    const char *name;
    const char *loss; /* without it; NULL if nothing works */
    bool is_for_gate;
} needs[] = {
    {CAP_BPF, CAP_SYS_ADMIN, "BPF", NULL, false},
    {CAP_PERFMON, CAP_SYS_ADMIN, "PERFMON", NULL, false},
    {CAP_CHECKPOINT_RESTORE, CAP_SYS_ADMIN, "CHECKPOINT_RESTORE", NULL, false},
    {CAP_SYS_PTRACE, NO_STAND_IN, "SYS_PTRACE", "other users' processes", false},
    {CAP_DAC_READ_SEARCH, CAP_DAC_OVERRIDE, "DAC_READ_SEARCH", "other users' processes", false},
    {CAP_DAC_OVERRIDE, NO_STAND_IN, "DAC_OVERRIDE", "--inject into other users' processes", true},
    {CAP_SYS_ADMIN, NO_STAND_IN, "SYS_ADMIN", "exact page counts", false},
    {CAP_SETUID, NO_STAND_IN, "SETUID", "source lines", false},
    {CAP_SETGID, NO_STAND_IN, "SETGID", "source lines", false},
};

static bool is_met(const struct need *need, bool injects)
{
    return (need->is_for_gate && !injects) || has_capability(need->capability) ||
           (need->stand_in != NO_STAND_IN && has_capability(need->stand_in));
}

static void report_missing(GArray *checks, GStrv names, GStrv losses)
{
    g_autofree char *list = g_strjoinv(", ", names);
    g_autofree char *flags = g_strjoinv(" --cap-add=", names);
    g_autofree char *lost = g_strjoinv(", ", losses);
    struct check *check = checklist_add(checks, "privileges", *lost ? OUTCOME_NOTE : OUTCOME_FAILED,
                                        "lacks the capabilities %s%s%s; %s", list, *lost ? ", and so: " : "",
                                        lost, geteuid() ? privilege_advice() : "grant them");
    check->docker = g_strdup_printf("--cap-add=%s", flags);
    check->kubernetes = g_strdup_printf("securityContext.capabilities.add: [%s]", list);
}

/* Returns whether any is missing. */
static bool check_capabilities(GArray *checks, bool are_vital, bool injects)
{
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    g_autoptr(GStrvBuilder) losses = g_strv_builder_new();
    const char *last_loss = NULL;
    for (const struct need *need = needs; need < needs + G_N_ELEMENTS(needs); need++) {
        if (is_met(need, injects) || are_vital != !need->loss)
            continue;
        g_strv_builder_add(names, need->name);
        g_autofree char *loss = g_strconcat("no ", need->loss, NULL);
        if (g_strcmp0(need->loss, last_loss) != 0)
            g_strv_builder_add(losses, loss);
        last_loss = need->loss;
    }
    g_auto(GStrv) missing = g_strv_builder_end(names);
    g_auto(GStrv) lost = g_strv_builder_end(losses);
    if (*missing)
        report_missing(checks, missing, lost);
    return *missing;
}

/* Returns whether they are enough to try BPF. */
static bool check_privileges(GArray *checks, bool injects)
{
    if (!is_in_first_user_namespace()) {
        check_set_container_fix(checklist_add(checks, "privileges", OUTCOME_FAILED,
                                              "in a user namespace, where no capability allows BPF; run it "
                                              "on the host, which sees into every container"),
                                "--userns=host, with a daemon that is not rootless", "hostUsers: true");
        return false;
    }
    bool lacks_vital = check_capabilities(checks, true, injects);
    if (!check_capabilities(checks, false, injects) && !lacks_vital)
        checklist_add(checks, "privileges", OUTCOME_OK, "has every capability that it can use");
    return !lacks_vital;
}

static bool check_kernel(GArray *checks)
{
    g_autoptr(GError) error = NULL;
    struct utsname system;
    uname(&system);
    if (kernel_check_btf(&error))
        checklist_add(checks, "kernel", OUTCOME_OK, "Linux %s, with BTF", system.release);
    else
        check_set_container_fix(checklist_add(checks, "kernel", OUTCOME_FAILED, "%s", error->message),
                                "-v /sys/kernel/btf:/sys/kernel/btf:ro",
                                "a hostPath volume at /sys/kernel/btf");
    return !error;
}

static bool check_proc(GArray *checks)
{
    g_autoptr(GError) error = NULL;
    if (!check_proc_is_ours(&error))
        checklist_add(checks, "/proc", OUTCOME_FAILED, "%s", error->message);
    return !error;
}

static void check_lockdown(GArray *checks)
{
    g_autofree char *modes = NULL;
    g_file_get_contents("/sys/kernel/security/lockdown", &modes, NULL, NULL);
    if (modes && strstr(modes, "[confidentiality]"))
        checklist_add(
            checks, "lockdown", OUTCOME_FAILED,
            "the confidentiality mode forbids BPF to read the kernel; boot with lockdown=integrity");
    else
        checklist_add(checks, "lockdown", OUTCOME_OK, "%s",
                      !modes                         ? "none that can be seen from here"
                      : strstr(modes, "[integrity]") ? "integrity, which allows this"
                                                     : "none");
}

static void blame_seccomp(struct check *check)
{
    check_set_container_fix(check, "--security-opt seccomp=unconfined",
                            "securityContext.seccompProfile.type: Unconfined");
}

static void check_seccomp(GArray *checks)
{
    if (prctl(PR_GET_SECCOMP) == 0)
        checklist_add(checks, "seccomp", OUTCOME_OK, "no filter on pyheapbpf");
    else
        blame_seccomp(checklist_add(checks, "seccomp", OUTCOME_NOTE,
                                    "pyheapbpf is under a filter, so --inject refuses a target that has one "
                                    "too; run it without the filter"));
}

static void check_probes(GArray *checks, struct kernel *kernel, struct kernel_settings settings)
{
    struct prober *prober = prober_new(kernel, settings);
    struct hit_timer *timer = hit_timer_new(kernel, prober);
    g_autoptr(GError) error = NULL;
    struct hit_costs costs;
    if (!hit_timer_measure(timer, 1, getpid(), &costs, &error)) {
        struct check *check = checklist_add(checks, "probes", OUTCOME_FAILED, "%s", error->message);
        if (!has_capability(CAP_SYS_ADMIN))
            check_set_container_fix(check, "--cap-add=SYS_ADMIN",
                                    "securityContext.capabilities.add: [SYS_ADMIN]");
    } else if (!hit_timer_was_heard(timer)) {
        checklist_add(checks, "probes", OUTCOME_FAILED,
                      "probes go in and never fire; use a real Linux kernel, and not a sandbox's");
    } else {
        checklist_add(checks, "probes", OUTCOME_OK, "%s links: a hit costs %.2f µs, or %.1f µs if stepped",
                      link_kind_names[kernel_probe_programs(kernel)->kind], 1e6 * costs.seconds[TOLL_CALLS],
                      1e6 * (costs.seconds[TOLL_CALLS] + costs.seconds[TOLL_STEPS]));
    }
    hit_timer_free(timer);
    prober_free(prober);
}

struct kernel *check_host(GArray *checks, struct kernel_settings settings)
{
    bool may_load = check_kernel(checks);
    may_load &= check_proc(checks);
    may_load &= check_privileges(checks, settings.injects);
    check_lockdown(checks);
    check_seccomp(checks);
    if (!may_load)
        return NULL;
    g_autoptr(GError) error = NULL;
    struct kernel *kernel = kernel_load(settings, &error);
    if (kernel) {
        checklist_add(checks, "BPF", OUTCOME_OK, "the programs load");
        check_probes(checks, kernel, settings);
        return kernel;
    }
    struct check *check = checklist_add(checks, "BPF", OUTCOME_FAILED, "%s", error->message);
    if (prctl(PR_GET_SECCOMP) != 0)
        blame_seccomp(check);
    return NULL;
}
