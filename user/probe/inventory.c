#include "probe/inventory.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <string.h>

#include "base/blocking.h"
#include "base/log.h"

#define READ_BYTES (32 << 10)
#define ATTACHED_SECONDS_MIN 60

/* A read fails with EAGAIN when it has passed a million objects of other processes. */
static GArray *iterate(const struct bpf_link *link, size_t record_bytes)
{
    assert_may_block();
    scoped_fd iterator = bpf_iter_create(bpf_link__fd(link));
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    for (ssize_t count = 1; count;) {
        guint8 chunk[READ_BYTES];
        count = read(iterator, chunk, sizeof(chunk));
        if (count < 0 && errno != EAGAIN && errno != EINTR)
            return NULL;
        g_byte_array_append(bytes, chunk, MAX(count, 0));
    }
    return g_array_append_vals(g_array_new(FALSE, FALSE, record_bytes), bytes->data,
                               bytes->len / record_bytes);
}

GArray *inventory_tasks(const struct bpf_handle *bpf)
{
    return iterate(bpf_handle_inventory_programs(bpf).tasks, sizeof(struct task_record));
}

GArray *inventory_descriptors(const struct bpf_handle *bpf)
{
    return iterate(bpf_handle_inventory_programs(bpf).descriptors, sizeof(struct descriptor_record));
}

bool inventory_measure_tmpfs(const struct bpf_handle *bpf, GArray *files)
{
    struct inventory_programs programs = bpf_handle_inventory_programs(bpf);
    for (guint done = 0; done < files->len; done += TMPFS_BATCH_FILES) {
        struct tmpfs_record *batch = &g_array_index(files, struct tmpfs_record, done);
        __u64 count = MIN(files->len - done, TMPFS_BATCH_FILES);
        struct bpf_test_run_opts run = {.sz = sizeof(run), .ctx_in = &count, .ctx_size_in = sizeof(count)};
        memcpy(programs.tmpfs_batch, batch, count * sizeof(*batch));
        if (bpf_prog_test_run_opts(bpf_program__fd(programs.measure_tmpfs), &run) != 0)
            return false;
        memcpy(batch, programs.tmpfs_batch, count * sizeof(*batch));
    }
    return true;
}

void occasional_tracepoint_update(struct occasional_tracepoint *tracepoint, struct bpf_program *program,
                                  bool has_risen, double seconds)
{
    tracepoint->until_seconds = has_risen ? 2 * seconds + ATTACHED_SECONDS_MIN : tracepoint->until_seconds;
    if ((seconds < tracepoint->until_seconds) == (tracepoint->link != NULL))
        return;
    if (tracepoint->link)
        bpf_link__destroy(g_steal_pointer(&tracepoint->link));
    else
        tracepoint->link = bpf_program__attach(program);
    log_info("the tracepoint %s is now %s", bpf_program__section_name(program),
             tracepoint->link ? "on" : "off");
}
