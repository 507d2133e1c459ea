#include "inject/loader.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* One batch maps the code, the state and every trampoline area, and calls madvise twice. */
G_STATIC_ASSERT(2 + TRAMPOLINE_AREAS_MAX + 2 <= SYSCALL_BATCH_MAX);

static void add_call(struct syscall_batch *batch, long number, struct range range, int protection_or_advice,
                     int flags, uint64_t offset)
{
    assert(batch->count < SYSCALL_BATCH_MAX);
    batch->calls[batch->count++] = (struct system_call){
        number, {range.start, range.end - range.start, protection_or_advice, flags}, offset, 0};
}

static void add_code_mapping(struct syscall_batch *batch, uint64_t address, uint64_t bytes, uint64_t offset)
{
    add_call(batch, SYS_mmap, (struct range){address, address + bytes}, PROT_READ | PROT_EXEC,
             MAP_PRIVATE | MAP_FIXED_NOREPLACE, offset);
}

static bool report_failed_call(const struct syscall_batch *batch, pid_t pid, GError **error)
{
    assert(batch->succeeded < batch->count);
    const struct system_call *failed = &batch->calls[batch->succeeded];
    int cause = batch->memfd_errno ? batch->memfd_errno : (int)-failed->result;
    const char *name = batch->memfd_errno ? "memfd_create" : failed->number == SYS_mmap ? "mmap" : "madvise";
    return fail_as(error, cause == EEXIST ? ERROR_BUSY : ERROR_FAILED,
                   "cannot set up the injected code, because %s failed in process %d: %s; check its limits "
                   "in /proc/%d/limits and its security policy",
                   name, pid, g_strerror(cause), pid);
}

/*
 * Writes the shim into the memfd that the process has just mapped, and seals it. Another process that shares
 * the address space could have replaced the mapping with one of any file, so this writes only to a file that
 * is in memory, is empty and has no name.
 */
static struct binary *fill_memfd(const struct process *process, const struct linked_shim *linked,
                                 GError **error)
{
    scoped_fd fd = placement_open(&linked->placement, process, O_RDWR);
    struct stat status;
    struct binary *file = NULL;
    if (fd >= 0 && fstat(fd, &status) == 0 && !status.st_nlink && !status.st_size &&
        fcntl(fd, F_GET_SEALS) >= 0 &&
        pwrite(fd, linked->file->data, linked->file->len, 0) == linked->file->len &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        file = binary_open(g_steal_fd(&fd));
    if (!file)
        fail(error, "cannot copy the injected code into process %d: %s; try again", process->pid,
             g_strerror(errno));
    return file;
}

static void undo_mappings(const struct syscall_batch *done, struct ptrace_stop *stop,
                          const struct shim_plan *plan)
{
    struct syscall_batch batch = {0};
    for (const struct system_call *call = done->calls; call < done->calls + done->succeeded; call++) {
        if (call->number == SYS_mmap)
            batch.calls[batch.count++] =
                (struct system_call){SYS_munmap, {call->arguments[0], call->arguments[1]}, 0, 0};
    }
    remote_syscall_run(&batch, stop, &plan->cave, NULL);
}

/*
 * The memfd is filled last, and a shim whose file is empty is never used. So if the profiler dies part of the
 * way through, the mappings that it leaves are harmless.
 */
struct binary *loader_map(struct ptrace_stop *stop, const struct shim_plan *plan,
                          const struct linked_shim *linked, GError **error)
{
    const struct placement *placement = &linked->placement;
    struct range state = placement_state(placement);
    struct syscall_batch batch = {.memfd_name = SHIM_NAME};
    add_code_mapping(&batch, placement->base, SHIM_STATE_OFFSET, 0);
    for (guint area = 0; area < plan->anchors->len; area++)
        add_code_mapping(&batch, placement->trampoline_areas[area], TRAMPOLINE_AREA_BYTES,
                         trampoline_area_offset(area));
    add_call(&batch, SYS_mmap, state, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_FIXED_NOREPLACE | MAP_ANONYMOUS | MAP_NORESERVE, 0);
    /* A forked child gets a state of zeros, so its shim starts disabled. */
    add_call(&batch, SYS_madvise, state, MADV_WIPEONFORK, 0, 0);
    unsigned needed = batch.count;
    /* This last call is optional, because it fails on a kernel that has no transparent huge pages. */
    add_call(&batch, SYS_madvise, state, MADV_NOHUGEPAGE, 0, 0);
    if (!remote_syscall_run(&batch, stop, &plan->cave, error))
        return NULL;
    bool is_mapped = batch.succeeded >= needed || report_failed_call(&batch, stop->process->pid, error);
    struct binary *file = is_mapped ? fill_memfd(stop->process, linked, error) : NULL;
    if (!file)
        undo_mappings(&batch, stop, plan);
    return file;
}

bool loader_wipe(struct ptrace_stop *stop, const struct shim_plan *plan, const struct linked_shim *linked,
                 GError **error)
{
    struct syscall_batch batch = {0};
    if (linked)
        add_call(&batch, SYS_madvise, placement_state(&linked->placement), MADV_DONTNEED, 0, 0);
    return remote_syscall_run(&batch, stop, &plan->cave, error) &&
           (batch.succeeded == batch.count || report_failed_call(&batch, stop->process->pid, error));
}
