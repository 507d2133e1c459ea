/*
 * Reports the stacks that start threads and processes, open descriptors, and fill tmpfs files.
 *
 * No tracepoint is particular to the last two, and one on every system call would slow the whole machine. So
 * they are seen where the kernel allocates a struct file or a page. User space attaches to those tracepoints
 * only while there is growth to explain.
 */
#pragma once

#include "inventory.h"
#include "pages.h"
#include "system_calls.h"

#define CACHE_LINE_BYTES 64
/* A file is reported again each time that it has doubled, so that the last report names the line that filled
 * it. */
#define REPORTED_BYTES_MIN (16 << 10)

/* The kernel has bpf_find_vma(), from Linux 5.17. */
const volatile bool finds_mappings;

struct tmpfs_report {
    __u64 generation, bytes, stack;
};

/* The last report of each recently filled file, by the address of its inode. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 4096);
    __type(key, __u64);
    __type(value, struct tmpfs_report);
} tmpfs_reports SEC(".maps");

static __always_inline __u64 current_main_thread(void)
{
    return (__u64)BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), group_leader);
}

static __always_inline void on_created(__u64 object, bool is_process)
{
    struct process_slot *process = current_recorded_process();
    struct thread_data *thread = process ? thread_storage() : NULL;
    if (!thread)
        return;
    struct creation_event event = {{EVENT_RESOURCE_CREATED, process->image, object},
                                   current_stack(process, thread),
                                   current_main_thread(),
                                   bpf_ktime_get_ns(),
                                   is_process,
                                   false};
    event.has_python_frames = thread->stack.depth != 0;
    send(&event, sizeof(event), false);
}

/*
 * Handles an allocation from a slab cache. `cache` is the object's size up to Linux 5.19. An object of
 * another type with the same size does no harm, because no descriptor will lead to it.
 */
static __always_inline void on_slab_object(__u64 object, __u64 cache)
{
    if (!call_opens_file(current_system_call().number))
        return;
    __u64 bytes = is_user_address(cache) ? cache : BPF_CORE_READ((struct kmem_cache *)cache, object_size);
    __u64 file_bytes = bpf_core_type_size(struct file);
    if (object && bytes >= file_bytes &&
        (bytes - 1) / CACHE_LINE_BYTES == (file_bytes - 1) / CACHE_LINE_BYTES)
        on_created(object, false);
}

/* A path is followed through this many mounts on top of each other. */
#define STACKED_MOUNTS_MAX 4

static __always_inline void copy_path(struct tmpfs_event *event, struct file *file)
{
    struct dentry *dentry = BPF_CORE_READ(file, f_path.dentry);
    struct mount *mount = (void *)BPF_CORE_READ(file, f_path.mnt) - bpf_core_field_offset(struct mount, mnt);
    event->names = event->names_in_mount = 0;
    event->is_cut = false;
    for (__u32 names = 0; names < TMPFS_NAMES_MAX; names++) {
        for (int step = 0; step < STACKED_MOUNTS_MAX && dentry == BPF_CORE_READ(mount, mnt.mnt_root);
             step++) {
            event->names_in_mount = event->names_in_mount ? event->names_in_mount : names;
            if (mount == BPF_CORE_READ(mount, mnt_parent))
                return;
            dentry = BPF_CORE_READ(mount, mnt_mountpoint);
            mount = BPF_CORE_READ(mount, mnt_parent);
        }
        bpf_probe_read_kernel_str(event->name[names], TMPFS_NAME_BYTES, BPF_CORE_READ(dentry, d_name.name));
        event->names = names + 1;
        if (dentry == BPF_CORE_READ(dentry, d_parent))
            return;
        dentry = BPF_CORE_READ(dentry, d_parent);
    }
    event->is_cut = true;
}

VERIFIED_ONCE int send_tmpfs_event(__u64 file_address, __u32 image, __u64 stack)
{
    struct tmpfs_event *event = ring_has_room() ? bpf_ringbuf_reserve(&events, sizeof(*event), 0) : NULL;
    if (!event) {
        count_loss(KERNEL_LOST_EVENT);
        return false;
    }
    struct file *file = (struct file *)file_address;
    struct inode *inode = BPF_CORE_READ(file, f_mapping, host);
    event->head = (struct event_header){EVENT_TMPFS_FILLED, image, current_main_thread()};
    event->stack = stack;
    event->file = describe_tmpfs_file(inode);
    event->device = BPF_CORE_READ(inode, i_sb, s_dev);
    copy_path(event, file);
    bpf_ringbuf_submit(event, wakeup_flag(false));
    return true;
}

static __always_inline void on_file_filled(struct process_slot *process, struct file *file)
{
    struct inode *inode = BPF_CORE_READ(file, f_mapping, host);
    if (BPF_CORE_READ(inode, i_sb, s_magic) != TMPFS_MAGIC)
        return;
    struct tmpfs_report now = {BPF_CORE_READ(inode, i_generation),
                               BPF_CORE_READ(inode, i_blocks) * SECTOR_BYTES, 0};
    const struct tmpfs_report *last = bpf_map_lookup_elem(&tmpfs_reports, &inode);
    bool is_known = last && last->generation == now.generation && last->bytes <= now.bytes;
    __u64 last_stack = is_known ? last->stack : 0;
    if (is_known && now.bytes < 2 * last->bytes + REPORTED_BYTES_MIN)
        return;
    struct thread_data *thread = thread_storage();
    if (!thread)
        return;
    now.stack = current_stack(process, thread);
    if (now.stack == last_stack || send_tmpfs_event((__u64)file, process->image, now.stack))
        bpf_map_update_elem(&tmpfs_reports, &inode, &now, BPF_ANY);
}

static long take_shared_file(struct task_struct *task __attribute__((unused)), struct vm_area_struct *area,
                             __u64 *file)
{
    *file = BPF_CORE_READ(area, vm_flags) & VM_SHARED ? (__u64)BPF_CORE_READ(area, vm_file) : 0;
    return 0;
}

/* Returns the file whose shared mapping the thread is writing to in its current page fault, or NULL. */
static __always_inline struct file *file_of_fault(void)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct thread_data *thread = finds_mappings ? bpf_task_storage_get(&threads, task, NULL, 0) : NULL;
    __u64 file = 0;
    if (thread && thread->faults.written_address) {
        bpf_find_vma(task, thread->faults.written_address, take_shared_file, &file, 0);
        thread->faults.written_address = 0;
    }
    return (struct file *)file;
}

static __always_inline struct file *file_of_system_call(void)
{
    struct syscall_arguments call = current_system_call();
    __u32 fd = descriptor_filled_by(&call);
    struct fdtable *table = BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), files, fdt);
    struct file *file = NULL;
    if (fd < BPF_CORE_READ(table, max_fds))
        bpf_probe_read_kernel(&file, sizeof(void *), BPF_CORE_READ(table, fd) + fd);
    return file;
}

/* Handles the allocation of a page. Only pages for processes and files are movable, and no interrupt asks for
 * one. */
static __always_inline void on_page_allocated(__u64 flags)
{
    struct process_slot *process = flags & GFP_MOVABLE ? current_recorded_process() : NULL;
    if (!process)
        return;
    struct file *file = file_of_fault();
    if (!file && is_in_system_call())
        file = file_of_system_call();
    if (file)
        on_file_filled(process, file);
}
