#include "capture/doctor_host.h"

#include <string.h>
#include <sys/prctl.h>
#include <sys/utsname.h>

#include "base/privilege.h"
#include "probe/probe_cost.h"

#define OLDEST_TESTED_KERNEL "6.1"

#define NO_ALTERNATIVE (-1)

/*
 * The capabilities that the profiler uses. Rows with the same loss must be adjacent, so that it is named
 * once.
 */
static const struct need {
    int capability, alternative; /* either one is enough */
    const char *name;
    const char *loss; /* what the profiler cannot do without it; NULL if the capability is required */
    bool is_for_shim; /* only --inject needs it */
} needs[] = {
    {CAP_BPF, CAP_SYS_ADMIN, "BPF", NULL, false},
    {CAP_PERFMON, CAP_SYS_ADMIN, "PERFMON", NULL, false},
    {CAP_CHECKPOINT_RESTORE, CAP_SYS_ADMIN, "CHECKPOINT_RESTORE", NULL, false},
    {CAP_SYS_PTRACE, NO_ALTERNATIVE, "SYS_PTRACE", "profile other users' processes", false},
    {CAP_DAC_READ_SEARCH, CAP_DAC_OVERRIDE, "DAC_READ_SEARCH", "profile other users' processes", false},
    {CAP_DAC_OVERRIDE, NO_ALTERNATIVE, "DAC_OVERRIDE", "use --inject on other users' processes", true},
    {CAP_SYS_ADMIN, NO_ALTERNATIVE, "SYS_ADMIN", "count pages exactly", false},
    {CAP_SETUID, NO_ALTERNATIVE, "SETUID", "show source lines", false},
    {CAP_SETGID, NO_ALTERNATIVE, "SETGID", "show source lines", false},
};

static bool is_met(const struct need *need, bool injects)
{
    return (need->is_for_shim && !injects) || has_capability(need->capability) ||
           (need->alternative != NO_ALTERNATIVE && has_capability(need->alternative));
}

static void report_missing(GArray *checks, GStrv names, GStrv losses)
{
    g_autofree char *list = g_strjoinv(", ", names);
    g_autofree char *flags = g_strjoinv(" --cap-add=", names);
    g_autofree char *lost = g_strjoinv(" or ", losses);
    struct check *check =
        doctor_result_add(checks, "privileges", *lost ? OUTCOME_NOTE : OUTCOME_FAILED,
                          "pyheapbpf lacks the capabilities %s%s%s; %s", list, *lost ? ", so it cannot " : "",
                          lost, geteuid() ? privilege_advice() : "grant them");
    check->docker = g_strdup_printf("--cap-add=%s", flags);
    check->kubernetes = g_strdup_printf("securityContext.capabilities.add: [%s]", list);
}

/* Checks either the required capabilities or the optional ones. Returns whether any of them is missing. */
static bool check_capabilities(GArray *checks, bool are_required, bool injects)
{
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    g_autoptr(GStrvBuilder) losses = g_strv_builder_new();
    const char *last_loss = NULL;
    for (const struct need *need = needs; need < needs + G_N_ELEMENTS(needs); need++) {
        if (is_met(need, injects) || are_required != !need->loss)
            continue;
        g_strv_builder_add(names, need->name);
        if (g_strcmp0(need->loss, last_loss) != 0)
            g_strv_builder_add(losses, need->loss);
        last_loss = need->loss;
    }
    g_auto(GStrv) missing = g_strv_builder_end(names);
    g_auto(GStrv) lost = g_strv_builder_end(losses);
    if (*missing)
        report_missing(checks, missing, lost);
    return *missing;
}

/* Returns whether the profiler has enough privileges to try loading BPF. */
static bool check_privileges(GArray *checks, bool injects)
{
    if (!is_in_initial_user_namespace()) {
        check_set_container_fix(
            doctor_result_add(checks, "privileges", OUTCOME_FAILED,
                              "pyheapbpf is in a user namespace, where the kernel does not allow BPF; run it "
                              "on the host, from where it can profile any container"),
            "--userns=host, with a Docker daemon that is not rootless", "hostUsers: true");
        return false;
    }
    bool lacks_required = check_capabilities(checks, true, injects);
    if (!check_capabilities(checks, false, injects) && !lacks_required)
        doctor_result_add(checks, "privileges", OUTCOME_OK, "pyheapbpf has every capability that it needs");
    return !lacks_required;
}

static bool check_kernel(GArray *checks)
{
    g_autoptr(GError) error = NULL;
    struct utsname system;
    uname(&system);
    bool has_btf = bpf_handle_check_btf(&error);
    if (has_btf && strverscmp(system.release, OLDEST_TESTED_KERNEL) < 0)
        doctor_result_add(checks, "kernel", OUTCOME_NOTE,
                          "Linux %s is older than any kernel that pyheapbpf was tested on; use %s or later",
                          system.release, OLDEST_TESTED_KERNEL);
    else if (has_btf)
        doctor_result_add(checks, "kernel", OUTCOME_OK, "Linux %s, with BTF", system.release);
    else
        check_set_container_fix(doctor_result_add(checks, "kernel", OUTCOME_FAILED, "%s", error->message),
                                "-v /sys/kernel/btf:/sys/kernel/btf:ro",
                                "a hostPath volume at /sys/kernel/btf");
    return !error;
}

static bool check_proc(GArray *checks)
{
    g_autoptr(GError) error = NULL;
    if (!check_proc_is_ours(&error))
        doctor_result_add(checks, "/proc", OUTCOME_FAILED, "%s", error->message);
    return !error;
}

static void check_lockdown(GArray *checks)
{
    g_autofree char *modes = NULL;
    g_file_get_contents("/sys/kernel/security/lockdown", &modes, NULL, NULL);
    if (modes && strstr(modes, "[confidentiality]"))
        doctor_result_add(checks, "lockdown", OUTCOME_FAILED,
                          "the kernel is locked down in confidentiality mode, which stops BPF programs from "
                          "reading kernel memory; boot with lockdown=integrity");
    else
        doctor_result_add(checks, "lockdown", OUTCOME_OK, "%s",
                          !modes ? "none detected (cannot read /sys/kernel/security/lockdown)"
                          : strstr(modes, "[integrity]") ? "integrity mode, which allows profiling"
                                                         : "none");
}

static void suggest_no_seccomp(struct check *check)
{
    check_set_container_fix(check, "--security-opt seccomp=unconfined",
                            "securityContext.seccompProfile.type: Unconfined");
}

static void check_seccomp(GArray *checks)
{
    if (prctl(PR_GET_SECCOMP) == 0)
        doctor_result_add(checks, "seccomp", OUTCOME_OK, "no filter on pyheapbpf");
    else
        suggest_no_seccomp(
            doctor_result_add(checks, "seccomp", OUTCOME_NOTE,
                              "pyheapbpf runs under a seccomp filter, so --inject will refuse any "
                              "process that also has one; run pyheapbpf without the filter"));
}

static void check_probes(GArray *checks, struct bpf_handle *bpf, struct bpf_settings settings)
{
    struct attach_state *attach = attach_state_new(bpf, settings);
    struct probe_timer *timer = probe_timer_new(bpf, attach);
    g_autoptr(GError) error = NULL;
    struct probe_costs costs;
    if (!probe_timer_measure(timer, 1, getpid(), &costs, &error)) {
        struct check *check = doctor_result_add(checks, "probes", OUTCOME_FAILED, "%s", error->message);
        if (!has_capability(CAP_SYS_ADMIN))
            check_set_container_fix(check, "--cap-add=SYS_ADMIN",
                                    "securityContext.capabilities.add: [SYS_ADMIN]");
    } else if (!probe_timer_was_hit(timer)) {
        doctor_result_add(checks, "probes", OUTCOME_FAILED,
                          "the kernel accepts probes but never runs them; use a real Linux kernel, not one "
                          "that a sandbox emulates");
    } else {
        doctor_result_add(
            checks, "probes", OUTCOME_OK,
            "each probed call costs %.2f µs, or %.1f µs if the kernel has to single-step it (%s links)",
            1e6 * costs.seconds[COUNTER_CALLS],
            1e6 * (costs.seconds[COUNTER_CALLS] + costs.seconds[COUNTER_STEPS]),
            link_kind_names[bpf_handle_probe_programs(bpf)->kind]);
    }
    probe_timer_free(timer);
    attach_state_free(attach);
}

struct bpf_handle *check_host(GArray *checks, struct bpf_settings settings)
{
    bool may_load = check_kernel(checks);
    may_load &= check_proc(checks);
    may_load &= check_privileges(checks, settings.injects);
    check_lockdown(checks);
    check_seccomp(checks);
    if (!may_load)
        return NULL;
    g_autoptr(GError) error = NULL;
    struct bpf_handle *bpf = bpf_handle_load(settings, &error);
    if (bpf) {
        doctor_result_add(checks, "BPF", OUTCOME_OK, "the kernel accepts pyheapbpf's BPF programs");
        check_probes(checks, bpf, settings);
        return bpf;
    }
    struct check *check = doctor_result_add(checks, "BPF", OUTCOME_FAILED, "%s", error->message);
    if (prctl(PR_GET_SECCOMP) != 0)
        suggest_no_seccomp(check);
    return NULL;
}
