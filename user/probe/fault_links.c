#include "probe/fault_links.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>

#include "base/cleanup.h"

static bool runs_at_faults(const struct bpf_program *program)
{
    const char *name = bpf_program__name(program);
    return g_str_has_suffix(name, "_fault") || g_str_equal(name, "on_rss");
}

void fault_links_prepare(struct bpf_object *object)
{
    for (struct bpf_program *program = NULL; (program = bpf_object__next_program(object, program));) {
        if (runs_at_faults(program))
            bpf_program__set_autoattach(program, false);
    }
}

static void link_free(gpointer link)
{
    int saved_errno = errno;
    bpf_link__destroy(link);
    errno = saved_errno;
}

static bool add_link(GPtrArray *links, struct bpf_link *link)
{
    if (link)
        g_ptr_array_add(links, link);
    return link != NULL;
}

/* The kernel never throttles a software event whose period is 1. */
static bool attach_to_every_cpu(GPtrArray *links, const struct bpf_program *program)
{
    struct perf_event_attr attributes = {.type = PERF_TYPE_SOFTWARE,
                                         .size = sizeof(attributes),
                                         .config = PERF_COUNT_SW_PAGE_FAULTS,
                                         .sample_period = 1,
                                         .sample_type = PERF_SAMPLE_ADDR};
    for (int cpu = 0; cpu < libbpf_num_possible_cpus(); cpu++) {
        scoped_fd fd = (int)syscall(SYS_perf_event_open, &attributes, -1, cpu, -1, PERF_FLAG_FD_CLOEXEC);
        bool is_offline = fd < 0 && errno == ENODEV;
        if (!is_offline && (fd < 0 || !add_link(links, bpf_program__attach_perf_event(program, fd))))
            return false;
        /* The link now owns the descriptor. */
        g_steal_fd(&fd);
    }
    return true;
}

GPtrArray *fault_links_attach(struct bpf_object *object)
{
    g_autoptr(GPtrArray) links = g_ptr_array_new_with_free_func(link_free);
    for (struct bpf_program *program = NULL; (program = bpf_object__next_program(object, program));) {
        if (runs_at_faults(program) && !(bpf_program__type(program) == BPF_PROG_TYPE_PERF_EVENT
                                             ? attach_to_every_cpu(links, program)
                                             : add_link(links, bpf_program__attach(program))))
            return NULL;
    }
    return g_steal_pointer(&links);
}
