#include "probe/uprobe_links.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <sys/syscall.h>

#include "base/blocking.h"
#include "base/descriptor.h"
#include "base/privilege.h"

/*
 * These values and the struct below come from the kernel's linux/bpf.h. They are copied here because libbpf
 * 1.1 and the kernel headers of its time predate them.
 */
#define ATTACH_UPROBE_MULTI 48
#define ATTACH_UPROBE_SESSION 57
#define MULTI_RETURN_FLAG 1

struct multi_link_request {
    __u32 program_fd, target_fd, attach_type, link_flags;
    __u64 path, offsets, counter_offsets, cookies;
    __u32 count, probe_flags, pid, zero;
};

struct uprobe_links {
    GPtrArray *perf_links;
    GArray *multi_fds;
};

static int create_multi_link(const struct multi_link_request *request)
{
    return (int)syscall(SYS_bpf, BPF_LINK_CREATE, request, sizeof(*request));
}

/*
 * Tests for a kind of link by asking for a uprobe on "/", which always fails. Returns the errno, or 0 if the
 * test program does not load. A kernel that supports the request gets as far as the path, and gives EBADF.
 */
static int try_link_to_directory(__u32 attach_type, pid_t pid)
{
    const struct bpf_insn return_zero[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K},
                                           {.code = BPF_JMP | BPF_EXIT}};
    LIBBPF_OPTS(bpf_prog_load_opts, options, .expected_attach_type = attach_type);
    scoped_fd program = bpf_prog_load(BPF_PROG_TYPE_KPROBE, NULL, "Dual MIT/GPL", return_zero, 2, &options);
    if (program < 0)
        return 0;
    __u64 offset = 0;
    struct multi_link_request request = {.program_fd = program,
                                         .attach_type = attach_type,
                                         .path = (uintptr_t) "/",
                                         .offsets = (uintptr_t)&offset,
                                         .count = 1,
                                         .pid = pid};
    scoped_fd link = create_multi_link(&request);
    return link < 0 ? errno : 0;
}

static enum link_kind newest_kind(void)
{
    /*
     * Early kernels with multi links fired them in only one thread of a process. The fix for that also made
     * the kernel reject a negative PID with EINVAL, which is how it is detected.
     */
    if (try_link_to_directory(ATTACH_UPROBE_MULTI, 0) != EBADF ||
        try_link_to_directory(ATTACH_UPROBE_MULTI, -1) != EINVAL)
        return LINK_PERF;
    return try_link_to_directory(ATTACH_UPROBE_SESSION, 0) == EBADF ? LINK_SESSION : LINK_MULTI;
}

const char *const link_kind_names[] = {
    [LINK_PERF] = "perf", [LINK_MULTI] = "multi", [LINK_SESSION] = "session"};

bool uprobe_links_choose_kind(enum link_kind *kind, GError **error)
{
    const char *wanted = g_getenv("PYHEAPBPF_LINKS");
    enum link_kind newest = newest_kind();
    for (*kind = LINK_PERF; *kind <= newest; (*kind)++) {
        if (wanted ? g_str_equal(wanted, link_kind_names[*kind]) : *kind == newest)
            return true;
    }
    return fail(error, "this kernel has no \"%s\" links; unset PYHEAPBPF_LINKS, or set it to %s", wanted,
                link_kind_names[newest]);
}

void uprobe_links_prepare(const struct probe_programs *programs)
{
    bool has_sessions = programs->kind == LINK_SESSION;
    bpf_program__set_autoload(programs->on_return, !has_sessions);
    bpf_program__set_autoload(programs->on_call_or_return, has_sessions);
    if (programs->kind == LINK_PERF)
        return;
    bpf_program__set_expected_attach_type(programs->on_call, ATTACH_UPROBE_MULTI);
    bpf_program__set_expected_attach_type(programs->on_return, ATTACH_UPROBE_MULTI);
    bpf_program__set_expected_attach_type(programs->on_call_or_return, ATTACH_UPROBE_SESSION);
}

/*
 * Returns whether `program` is to be attached to a site. A session link gives a forked child a return probe,
 * so it is used only for the sites that need one.
 */
static bool program_handles(const struct probe_programs *programs, const struct bpf_program *program,
                            unsigned when)
{
    if (programs->kind == LINK_SESSION)
        return program == (when & AT_RETURN ? programs->on_call_or_return : programs->on_call);
    return (program == programs->on_call && when & AT_CALL) ||
           (program == programs->on_return && when & AT_RETURN);
}

/* Attaches one program to the sites in `binary` that it handles. Returns false and sets errno on failure. */
static bool attach_program(struct uprobe_links *links, const struct probe_programs *programs,
                           struct bpf_program *program, pid_t pid, const struct binary *binary,
                           const GArray *sites, uint64_t cookie_bits)
{
    g_autoptr(GArray) offsets = g_array_new(FALSE, FALSE, sizeof(__u64));
    g_autoptr(GArray) cookies = g_array_new(FALSE, FALSE, sizeof(__u64));
    for (guint i = 0; i < sites->len; i++) {
        const struct probe_site *site = &g_array_index(sites, struct probe_site, i);
        if (site->binary == binary && program_handles(programs, program, site->when)) {
            g_array_append_val(offsets, site->file_offset);
            g_array_append_vals(cookies, &(__u64){site->cookie | cookie_bits}, 1);
        }
    }
    g_autofree char *path = descriptor_path(binary_fd(binary));
    bool at_return = program == programs->on_return;

    if (programs->kind != LINK_PERF && offsets->len) {
        int fd = create_multi_link(&(struct multi_link_request){
            .program_fd = bpf_program__fd(program),
            .attach_type = bpf_program__expected_attach_type(program),
            .path = (uintptr_t)path,
            .offsets = (uintptr_t)offsets->data,
            .cookies = (uintptr_t)cookies->data,
            .count = offsets->len,
            .probe_flags = at_return ? MULTI_RETURN_FLAG : 0,
            .pid = pid,
        });
        g_array_append_val(links->multi_fds, fd);
        return fd >= 0;
    }
    for (guint i = 0; i < offsets->len; i++) {
        LIBBPF_OPTS(bpf_uprobe_opts, options, .bpf_cookie = g_array_index(cookies, __u64, i),
                    .retprobe = at_return);
        struct bpf_link *link =
            bpf_program__attach_uprobe_opts(program, pid, path, g_array_index(offsets, __u64, i), &options);
        if (!link)
            return false;
        g_ptr_array_add(links->perf_links, link);
    }
    return true;
}

static void destroy_perf_link(gpointer link)
{
    bpf_link__destroy(link);
}

static void report_attach_failure(pid_t pid, int cause, GError **error)
{
    bool is_denied = (cause == EPERM || cause == EACCES) && !has_capability(CAP_SYS_ADMIN);
    fail(error, "cannot place probes in process %d: %s; %s", pid, g_strerror(cause),
         is_denied ? "run pyheapbpf with CAP_SYS_ADMIN, which this kernel requires for probes"
                   : "check that it is still running, and that the kernel has CONFIG_UPROBE_EVENTS");
}

struct uprobe_links *uprobe_links_attach(const struct probe_programs *programs, pid_t pid,
                                         const GArray *sites, uint64_t cookie_bits, GError **error)
{
    assert_may_block();
    scoped(uprobe_links) links = g_new(struct uprobe_links, 1);
    links->perf_links = g_ptr_array_new_with_free_func(destroy_perf_link);
    links->multi_fds = g_array_new(FALSE, FALSE, sizeof(int));
    g_array_set_clear_func(links->multi_fds, (GDestroyNotify)close_fd);

    struct bpf_program *const all[] = {programs->on_return, programs->on_call_or_return, programs->on_call};
    g_autoptr(GHashTable) done = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < sites->len; i++) {
        const struct binary *binary = g_array_index(sites, struct probe_site, i).binary;
        if (!g_hash_table_add(done, (gpointer)binary))
            continue;
        for (size_t p = 0; p < G_N_ELEMENTS(all); p++) {
            if (attach_program(links, programs, all[p], pid, binary, sites, cookie_bits))
                continue;
            report_attach_failure(pid, errno, error);
            return NULL;
        }
    }
    return g_steal_pointer(&links);
}

void uprobe_links_free(struct uprobe_links *links)
{
    assert_may_block();
    if (!links)
        return;
    g_ptr_array_unref(links->perf_links);
    g_array_unref(links->multi_fds);
    g_free(links);
}
