/*
 * Lists the job's threads and descriptors, and measures its tmpfs files. These functions run in the
 * profiler's own thread, when it asks. They take no lock of the target's, and keep no reference.
 */
#pragma once

#include "tasks.h"

/* The rest of a longer queue is taken to be like its start. */
#define QUEUED_BUFFERS_READ_MAX 64

static __always_inline bool is_in_job(__u32 pid)
{
    return pid && bpf_map_lookup_elem(&slots_by_pid, &pid);
}

static __always_inline __u32 pid_of(struct task_struct *task)
{
    return id_seen_by_profiler((__u64)BPF_CORE_READ(task, group_leader));
}

/* A global function takes only numbers, and a copy makes the verifier forget that this one is a pointer. */
static __always_inline __u32 tid_of(struct task_struct *task)
{
    __u64 address;
    bpf_probe_read_kernel(&address, sizeof(address), &task);
    return id_seen_by_profiler(address);
}

/* A zombie has no slot, and neither has a child for which none was free. */
static __always_inline void list_task(struct seq_file *out, struct task_struct *task)
{
    struct task_record record = {.task = (__u64)task, .pid = pid_of(task)};
    if (!is_in_job(record.pid) && !(follow_children && is_in_job(pid_of(BPF_CORE_READ(task, real_parent)))))
        return;
    record.tid = tid_of(task);
    record.start_ns = BPF_CORE_READ(task, start_time);
    record.stack_pointer = stack_pointer_of(task);
    record.thread_pointer = thread_pointer_of(task);
    record.descriptors_max = BPF_CORE_READ(task, signal, rlim[RLIMIT_NOFILE].rlim_cur);
    record.tasks_max = BPF_CORE_READ(task, signal, rlim[RLIMIT_NPROC].rlim_cur);
    record.mappings = BPF_CORE_READ(task, mm, map_count);
    record.struct_bytes = bpf_core_type_size(struct task_struct);
    BPF_CORE_READ_STR_INTO(&record.name, task, comm);
    bpf_seq_write(out, &record, sizeof(record));
}

/* The kernel counts a Unix socket's queue only in its sender, which may have been closed. */
static __always_inline __u32 unix_queue_bytes(struct sock *sock)
{
    __u64 length = BPF_CORE_READ(sock, sk_receive_queue.qlen), bytes = 0, read = 0;
    struct sk_buff *buffer = BPF_CORE_READ(sock, sk_receive_queue.next);
    for (; read < QUEUED_BUFFERS_READ_MAX && read < length; read++) {
        if (!buffer || (void *)buffer == (void *)&sock->sk_receive_queue)
            break;
        bytes += BPF_CORE_READ(buffer, truesize);
        buffer = BPF_CORE_READ(buffer, next);
    }
    return read == QUEUED_BUFFERS_READ_MAX ? bytes * length / QUEUED_BUFFERS_READ_MAX : bytes;
}

static __always_inline void describe_socket(struct descriptor_record *record, struct socket *socket)
{
    struct sock *sock = BPF_CORE_READ(socket, sk);
    int family = BPF_CORE_READ(sock, __sk_common.skc_family), type = BPF_CORE_READ(socket, type);
    record->object = (__u64)sock;
    if (family == AF_UNIX && bpf_core_type_exists(struct unix_sock)) {
        record->type = DESCRIPTOR_UNIX;
        record->peer = (__u64)BPF_CORE_READ((struct unix_sock *)sock, peer);
        record->queued_bytes = unix_queue_bytes(sock);
        /* The count starts at 1. */
        record->sent_bytes = BPF_CORE_READ(sock, sk_wmem_alloc.refs.counter) & ~1U;
        return;
    }
    bool is_internet = family == AF_INET || family == AF_INET6;
    record->type = is_internet && type == SOCK_STREAM  ? DESCRIPTOR_TCP
                   : is_internet && type == SOCK_DGRAM ? DESCRIPTOR_UDP
                                                       : DESCRIPTOR_OTHER_SOCKET;
    record->queued_bytes =
        BPF_CORE_READ(sock, sk_backlog.rmem_alloc.counter) + BPF_CORE_READ(sock, sk_wmem_queued);
}

static __always_inline void list_descriptor(struct seq_file *out, struct task_struct *task, __u32 fd,
                                            struct file *file)
{
    struct descriptor_record record = {.file = (__u64)file, .pid = pid_of(task), .fd = fd};
    if (!is_in_job(record.pid))
        return;
    struct inode *inode = BPF_CORE_READ(file, f_inode);
    record.tid = tid_of(task);
    record.object = (__u64)inode;
    if (BPF_CORE_READ(inode, i_sb, s_magic) == SOCKFS_MAGIC) {
        describe_socket(&record, BPF_CORE_READ(file, private_data));
    } else if ((BPF_CORE_READ(inode, i_mode) & S_IFMT) == S_IFIFO) {
        struct pipe_inode_info *pipe = BPF_CORE_READ(inode, i_pipe);
        __u32 tail = BPF_CORE_READ(pipe, tail);
        record.type = DESCRIPTOR_PIPE;
        record.queued_bytes = (BPF_CORE_READ(pipe, head) - tail) * (__u64)kernel_page_size;
    }
    bpf_seq_write(out, &record, sizeof(record));
}

/*
 * Reads an inode that may have been freed. Such a read cannot fault. A freed inode has no blocks,
 * and once its memory is used again it has another number or generation.
 */
static __always_inline struct tmpfs_record describe_tmpfs_file(struct inode *inode)
{
    struct tmpfs_record record = {(__u64)inode, BPF_CORE_READ(inode, i_ino),
                                  BPF_CORE_READ(inode, i_generation),
                                  .bytes = BPF_CORE_READ(inode, i_blocks) * SECTOR_BYTES};
    record.is_mapped = BPF_CORE_READ(inode, i_data.i_mmap.rb_root.rb_node) != NULL;
    record.is_unlinked = !BPF_CORE_READ(inode, i_nlink);
    record.exists = BPF_CORE_READ(inode, i_sb, s_magic) == TMPFS_MAGIC;
    return record;
}

/* User space fills in which files to measure, and reads the results here. */
struct tmpfs_record tmpfs_batch[TMPFS_BATCH_FILES];

VERIFIED_ONCE int measure_tmpfs_file(__u64 index)
{
    if (index >= TMPFS_BATCH_FILES)
        return 0;
    struct tmpfs_record *file = &tmpfs_batch[index], now = describe_tmpfs_file((struct inode *)file->inode);
    if (now.number == file->number && now.generation == file->generation)
        *file = now;
    else
        file->exists = false;
    return 0;
}
