/*
 * The kernel constants and types that the BPF programs use. Each struct lists only the fields that they read.
 * When the programs are loaded, libbpf's CO-RE relocation takes the real offsets from the running kernel's
 * BTF.
 */
#pragma once

#include <linux/bpf.h>
#include <linux/types.h>

enum {
    SIGILL = 4,
    SIGABRT = 6,
    SIGBUS = 7,
    SIGFPE = 8,
    SIGKILL = 9,
    SIGSEGV = 11
};

enum {
    MADV_DONTNEED = 4,
    MADV_REMOVE = 9,
    MADV_POPULATE_READ = 22,
    MADV_POPULATE_WRITE = 23,
    MADV_COLLAPSE = 25
};

enum {
    MAP_SHARED = 0x1,
    MAP_FIXED = 0x10,
    MAP_LOCKED = 0x2000,
    MAP_POPULATE = 0x8000
};

enum {
    RLIMIT_NPROC = 6,
    RLIMIT_NOFILE = 7,
    GFP_MOVABLE = 0x8,
    VM_SHARED = 0x8,
    TMPFS_MAGIC = 0x01021994,
    SOCKFS_MAGIC = 0x534f434b,
    S_IFMT = 0170000,
    S_IFIFO = 0010000,
    AF_UNIX = 1,
    AF_INET = 2,
    AF_INET6 = 10,
    SOCK_STREAM = 1,
    SOCK_DGRAM = 2,
    SECTOR_BYTES = 512,
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

#include "kernel_registers.h"

struct ns_common {
    unsigned int inum;
};

struct pid_namespace {
    struct ns_common ns;
};

struct upid {
    int nr;
    struct pid_namespace *ns;
};

struct pid {
    unsigned int level;
    struct upid numbers[1];
};

struct mm_struct {
    unsigned long start_brk, brk, start_stack;
    int map_count;
};

struct vm_unmapped_area_info {
    unsigned long length;
};

typedef struct {
    int counter;
} atomic_t;

typedef struct refcount_struct {
    atomic_t refs;
} refcount_t;

struct rlimit {
    unsigned long rlim_cur;
};

struct signal_struct {
    atomic_t live;
    struct rlimit rlim[16];
    struct mm_struct *oom_mm;
};

struct task_struct {
    int pid, tgid;
    int pagefault_disabled;
    struct mm_struct *mm;
    struct signal_struct *signal;
    struct task_struct *group_leader, *real_parent;
    struct files_struct *files;
    __u64 start_time;
    char comm[16];
    struct pid *thread_pid;
    int *clear_child_tid;
    struct thread_struct thread;
};

struct sigaction {
    void (*sa_handler)(int);
};

struct k_sigaction {
    struct sigaction sa;
};

struct kmem_cache {
    unsigned int object_size;
};

struct super_block {
    unsigned long s_magic;
    __u32 s_dev;
};

struct rb_root {
    struct rb_node *rb_node;
};

struct rb_root_cached {
    struct rb_root rb_root;
};

struct address_space {
    struct inode *host;
    struct rb_root_cached i_mmap;
};

struct pipe_inode_info {
    unsigned int head, tail;
};

struct inode {
    unsigned short i_mode;
    unsigned int i_nlink;
    struct super_block *i_sb;
    unsigned long i_ino;
    __u64 i_blocks;
    struct address_space i_data;
    struct pipe_inode_info *i_pipe;
    __u32 i_generation;
};

struct qstr {
    const unsigned char *name;
};

struct dentry {
    struct dentry *d_parent;
    struct qstr d_name;
};

struct vfsmount {
    struct dentry *mnt_root;
};

struct mount {
    struct mount *mnt_parent;
    struct dentry *mnt_mountpoint;
    struct vfsmount mnt;
};

struct path {
    struct vfsmount *mnt;
    struct dentry *dentry;
};

struct file {
    struct path f_path;
    struct inode *f_inode;
    struct address_space *f_mapping;
    void *private_data;
};

struct fdtable {
    unsigned int max_fds;
    struct file **fd;
};

struct files_struct {
    struct fdtable *fdt;
};

struct vm_area_struct {
    unsigned long vm_flags;
    struct file *vm_file;
};

struct sk_buff {
    struct sk_buff *next;
    unsigned int truesize;
};

struct sk_buff_head {
    struct sk_buff *next;
    __u32 qlen;
};

struct sock_common {
    unsigned short skc_family;
};

struct sock {
    struct sock_common __sk_common; /* NOLINT: the kernel's name */
    struct sk_buff_head sk_receive_queue;
    struct {
        atomic_t rmem_alloc;
    } sk_backlog;
    int sk_wmem_queued;
    refcount_t sk_wmem_alloc;
};

struct unix_sock {
    struct sock *peer;
};

struct socket {
    short type;
    struct sock *sk;
};

struct bpf_iter_meta {
    struct seq_file *seq;
};

struct bpf_iter__task { /* NOLINT: the kernel's name */
    struct bpf_iter_meta *meta;
    struct task_struct *task;
};

struct bpf_iter__task_file { /* NOLINT: the kernel's name */
    struct bpf_iter_meta *meta;
    struct task_struct *task;
    __u32 fd;
    struct file *file;
};

#pragma clang attribute pop

/* The context of a perf_event program. Its layout is part of the kernel's stable interface. */
struct bpf_perf_event_data {
    __u64 regs[PERF_REGISTER_WORDS];
    __u64 sample_period;
    __u64 addr;
};
