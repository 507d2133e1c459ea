#include "arch/common.h"

#include <linux/rseq.h>
#include <sys/ptrace.h>

bool has_address(const GArray *addresses, uint64_t address)
{
    for (guint i = 0; i < addresses->len; i++) {
        if (g_array_index(addresses, uint64_t, i) == address)
            return true;
    }
    return false;
}

bool add_once(GArray *addresses, uint64_t address)
{
    bool is_new = !has_address(addresses, address);
    if (is_new)
        g_array_append_val(addresses, address);
    return is_new;
}

struct references *references_new(void)
{
    struct references *references = g_new0(struct references, 1);
    references->calls = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    references->data = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    return references;
}

void references_free(struct references *references)
{
    if (!references)
        return;
    g_array_unref(references->calls);
    g_array_unref(references->data);
    g_free(references);
}

bool is_in_restartable_sequence(const struct process *process, pid_t tid, uint64_t address)
{
    struct __ptrace_rseq_configuration area = {0};
    ptrace(PTRACE_GET_RSEQ_CONFIGURATION, tid, sizeof(area), &area);
    uint64_t current =
        area.rseq_abi_pointer
            ? process_read_word(process, area.rseq_abi_pointer + offsetof(struct rseq, rseq_cs))
            : 0;
    struct rseq_cs sequence;
    return current && process_read(process, current, &sequence, sizeof(sequence)) &&
           address - sequence.start_ip < sequence.post_commit_offset;
}
