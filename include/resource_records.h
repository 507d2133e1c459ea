/*
 * What the BPF programs report when user space asks for the job's threads, descriptors or tmpfs files. A
 * kernel address serves only to tell one object from another. PIDs are in the profiler's namespace.
 */
#pragma once

#include <linux/types.h>

/* A thread of the job. The main thread of a zombie child is one too. */
struct task_record {
    __u64 task; /* its address in the kernel */
    __u64 start_ns;
    __u64 stack_pointer, thread_pointer;
    __u64 descriptors_max, tasks_max; /* the soft RLIMIT_NOFILE and RLIMIT_NPROC */
    __u32 pid, tid;
    __u32 mappings;     /* of its process; 0 if the thread has exited */
    __u32 struct_bytes; /* the size of the kernel's task_struct */
    char name[16];
};

enum descriptor_type {
    DESCRIPTOR_FILE, /* anything that is not listed below */
    DESCRIPTOR_PIPE,
    DESCRIPTOR_UNIX,
    DESCRIPTOR_TCP,
    DESCRIPTOR_UDP,
    DESCRIPTOR_OTHER_SOCKET,
    DESCRIPTOR_TYPES
};

struct descriptor_record {
    __u64 file;   /* the address of the open file, which duplicates and forks share */
    __u64 object; /* the address of its socket, or else of its inode */
    __u64 peer;   /* the `object` of a Unix socket's other end, or 0 */
    __u32 pid, tid, fd;
    __u32 type; /* an enum descriptor_type */
    __u32 queued_bytes;
    __u32 sent_bytes; /* what a Unix socket has sent, and is in its peer's queue */
};

/* The first three fields identify a tmpfs file, since a freed inode's address is used again. */
struct tmpfs_record {
    __u64 inode, number;
    __u32 generation;
    __u8 exists, is_mapped, is_unlinked;
    __u64 bytes; /* in memory or in swap */
};

/* How many tmpfs files one run of the program measures. */
#define TMPFS_BATCH_FILES 256
