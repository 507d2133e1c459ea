#include "inject/loader.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* The state and the code, the islands, and two pieces of advice. */
G_STATIC_ASSERT(2 + ISLANDS_MAX + 2 <= ERRAND_CALLS_MAX);

static void add_call(struct errand *errand, long number, struct range range, int how, int flags,
                     uint64_t offset)
{
    errand->calls[errand->count++] =
        (struct system_call){number, {range.start, range.end - range.start, how, flags}, offset, 0};
}

static void add_code(struct errand *errand, uint64_t address, uint64_t bytes, uint64_t offset)
{
    add_call(errand, SYS_mmap, (struct range){address, address + bytes}, PROT_READ | PROT_EXEC,
             MAP_PRIVATE | MAP_FIXED_NOREPLACE, offset);
}

static bool explain(const struct errand *errand, pid_t pid, GError **error)
{
    const struct system_call *failed = &errand->calls[errand->succeeded];
    int cause = errand->memfd_errno ? errand->memfd_errno : (int)-failed->result;
    const char *name = errand->memfd_errno ? "memfd_create" : failed->number == SYS_mmap ? "mmap" : "madvise";
    return fail_as(error, cause == EEXIST ? ERROR_BUSY : ERROR_FAILED,
                   "%s failed in process %d: %s; check its limits in /proc/%d/limits and its security policy",
                   name, pid, g_strerror(cause), pid);
}

/* Only a file that is in memory, empty and nameless: a process that shares the mappings could swap them. */
static struct binary *fill(const struct process *process, const struct blueprint *blueprint, GError **error)
{
    scoped_fd fd = placement_open(&blueprint->placement, process, O_RDWR);
    struct stat status;
    struct binary *file = NULL;
    if (fd >= 0 && fstat(fd, &status) == 0 && !status.st_nlink && !status.st_size &&
        fcntl(fd, F_GET_SEALS) >= 0 &&
        pwrite(fd, blueprint->file->data, blueprint->file->len, 0) == blueprint->file->len &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        file = binary_open(g_steal_fd(&fd));
    if (!file)
        fail(error, "cannot hand the gate to process %d: %s; try again", process->pid, g_strerror(errno));
    return file;
}

static void unmap(const struct errand *done, struct halt *halt, const struct gate_plan *plan)
{
    struct errand errand = {0};
    for (const struct system_call *call = done->calls; call < done->calls + done->succeeded; call++) {
        if (call->number == SYS_mmap)
            errand.calls[errand.count++] =
                (struct system_call){SYS_munmap, {call->arguments[0], call->arguments[1]}, 0, 0};
    }
    errand_run(&errand, halt, &plan->spare, NULL);
}

/* The file is filled last, and a gate whose file is empty is never used. */
struct binary *loader_map(struct halt *halt, const struct gate_plan *plan, const struct blueprint *blueprint,
                          GError **error)
{
    const struct placement *placement = &blueprint->placement;
    struct range state = placement_state(placement);
    struct errand errand = {.memfd_name = GATE_NAME};
    add_code(&errand, placement->base, GATE_STATE_OFFSET, 0);
    for (guint island = 0; island < plan->anchors->len; island++)
        add_code(&errand, placement->islands[island], ISLAND_BYTES, island_offset(island));
    add_call(&errand, SYS_mmap, state, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_FIXED_NOREPLACE | MAP_ANONYMOUS | MAP_NORESERVE, 0);
    add_call(&errand, SYS_madvise, state, MADV_WIPEONFORK, 0, 0);
    unsigned needed = errand.count;
    /* It fails on a kernel that has no huge pages. */
    add_call(&errand, SYS_madvise, state, MADV_NOHUGEPAGE, 0, 0);
    if (!errand_run(&errand, halt, &plan->spare, error))
        return NULL;
    bool is_mapped = errand.succeeded >= needed || explain(&errand, halt->process->pid, error);
    struct binary *file = is_mapped ? fill(halt->process, blueprint, error) : NULL;
    if (!file)
        unmap(&errand, halt, plan);
    return file;
}

bool loader_wipe(struct halt *halt, const struct gate_plan *plan, const struct blueprint *blueprint,
                 GError **error)
{
    struct errand errand = {0};
    if (blueprint)
        add_call(&errand, SYS_madvise, placement_state(&blueprint->placement), MADV_DONTNEED, 0, 0);
    return errand_run(&errand, halt, &plan->spare, error) &&
           (errand.succeeded == errand.count || explain(&errand, halt->process->pid, error));
}
