#include "inject/install.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#include "base/log.h"
#include "base/privilege.h"
#include "inject/loader.h"
#include "inject/patches.h"

struct shim {
    const struct shim_plan *plan;
    const struct process *process;
    struct address_gaps *gaps;
    struct linked_shim *linked;
    struct binary *file; /* NULL while the process has no shim of this build */
    struct shim_info info;
    bool gaps_are_stale; /* an attempt to map the shim has already used `gaps` */
};

static bool refuse_second_profiler(const struct process *process, GError **error)
{
    return fail(error, "another pyheapbpf is attached to process %d; stop that one first", process->pid);
}

int shim_lock(const struct process *process, bool is_shared, GError **error)
{
    scoped_fd fd = process_open_entry(process, "mem", O_RDONLY);
    if (fd >= 0 && flock(fd, (is_shared ? LOCK_SH : LOCK_EX) | LOCK_NB) == 0)
        return g_steal_fd(&fd);
    if (errno == EWOULDBLOCK)
        refuse_second_profiler(process, error);
    else
        fail_as(error, errno == ESRCH || errno == ENOENT ? ERROR_NO_PROCESS : ERROR_FAILED,
                "cannot open process %d: %s; try again", process->pid, g_strerror(errno));
    return -1;
}

static bool has_contents(const struct binary *file, const GByteArray *contents)
{
    g_autofree uint8_t *found = g_malloc(contents->len);
    return pread(binary_fd(file), found, contents->len, 0) == contents->len &&
           memcmp(found, contents->data, contents->len) == 0;
}

/*
 * Returns a new handle, and only reads the process. If the process already maps a shim with exactly the
 * contents that this build would give it, the handle's `linked` and `file` refer to that shim.
 */
static struct shim *shim_find(const struct shim_plan *plan, const struct process *process)
{
    struct shim *shim = g_new(struct shim, 1);
    *shim = (struct shim){plan, process, .gaps = address_gaps_read(process)};
    for (guint i = 0; i < shim->gaps->shims->len && !shim->linked; i++) {
        const struct placement *placement = &g_array_index(shim->gaps->shims, struct placement, i);
        scoped(linked_shim) linked = linked_shim_new(plan, placement);
        scoped(binary) file = linked ? binary_open(placement_open(placement, process, O_RDONLY)) : NULL;
        if (file && has_contents(file, linked->file)) {
            shim->linked = g_steal_pointer(&linked);
            shim->file = g_steal_pointer(&file);
        }
    }
    return shim;
}

void shim_free(struct shim *shim)
{
    if (!shim)
        return;
    address_gaps_free(shim->gaps);
    linked_shim_free(shim->linked);
    binary_free(shim->file);
    g_free(shim);
}

/* Returns the writes that would install `wanted`, or that would remove every shim if it is NULL. */
static struct patch_set *read_patch_set(const struct shim *shim, const struct linked_shim *wanted)
{
    return patch_set_read(shim->plan, shim->process, shim->gaps->shim_code, wanted);
}

static bool is_patched(const struct shim *shim)
{
    scoped(patch_set) removal = read_patch_set(shim, NULL);
    return removal->patches->len;
}

bool shim_is_installed(const struct shim_plan *plan, const struct process *process)
{
    scoped(shim) shim = shim_find(plan, process);
    return is_patched(shim);
}

/*
 * Returns the config that the shim has in the process. It is all zeros if the shim has never been enabled, or
 * if its state has been wiped since.
 */
static struct shim_config read_config(const struct shim *shim)
{
    struct shim_config config = {0};
    if (shim->file)
        process_read(shim->process, placement_state(&shim->linked->placement).start, &config, sizeof(config));
    return config;
}

/*
 * A uprobe replaces the first byte of its site with a breakpoint, so that byte shows whether one is attached.
 */
static bool check_unused(const struct shim *shim, GError **error)
{
    struct shim_config config = read_config(shim);
    uint8_t site = EMPTY_FUNCTION_START;
    if (config.seed)
        process_read(shim->process, shim->linked->placement.base + shim_site_offset(config.site), &site, 1);
    return site == EMPTY_FUNCTION_START || refuse_second_profiler(shim->process, error);
}

bool shim_check_unused(const struct shim_plan *plan, const struct process *process, GError **error)
{
    scoped(shim) shim = shim_find(plan, process);
    return check_unused(shim, error);
}

static bool check_no_foreign_patches(const struct shim *shim, const struct patch_set *patch_set,
                                     GError **error)
{
    return !patch_set->has_foreign_code ||
           fail(error,
                "another tool has put probes or patches on the allocator of process %d; stop that tool first",
                shim->process->pid);
}

static bool check_supported(const struct shim *shim, GError **error)
{
    pid_t pid = shim->process->pid;
    if (shim->plan->unhookable)
        return fail(error,
                    "--inject cannot safely hook the function %s in process %d; run the job with another "
                    "malloc library",
                    shim->plan->unhookable, pid);
    if (!shim->plan->cave.address)
        return fail(error,
                    "process %d has no room in the code of Python or of its allocators for the %d bytes that "
                    "--inject needs; use another build of Python",
                    pid, SYSCALL_STUB_BYTES);
    if (machine_has_shadow_stack(shim->process))
        return fail(
            error,
            "process %d has a shadow stack (Intel CET or Arm GCS), which the injected allocator hooks would "
            "break; run the job without one",
            pid);
    scoped_fd memory = process_open_entry(shim->process, "mem", O_WRONLY);
    return memory >= 0 ||
           fail(error, "cannot write to process %d: %s; %s", pid, g_strerror(errno), privilege_advice());
}

/* Chooses addresses for a new shim, and links it for them. */
static bool place_and_link(struct shim *shim, GError **error)
{
    struct placement placement = {0};
    linked_shim_free(shim->linked);
    shim->linked = address_gaps_place_shim(shim->gaps, shim->plan, &placement)
                       ? linked_shim_new(shim->plan, &placement)
                       : NULL;
    if (!shim->linked)
        fail(error,
             "process %d has no free address range near its allocator for the injected code; restart the job",
             shim->process->pid);
    return shim->linked != NULL;
}

static bool map_shim(struct shim *shim, struct ptrace_stop *stop, GError **error)
{
    /*
     * Reading /proc/PID/maps can be slow, so it is read again during the pause only if an earlier attempt has
     * failed.
     */
    if (shim->gaps_are_stale) {
        address_gaps_free(shim->gaps);
        shim->gaps = address_gaps_read(shim->process);
        if (!place_and_link(shim, error))
            return false;
    }
    shim->gaps_are_stale = true;
    shim->file = loader_map(stop, shim->plan, shim->linked, error);
    if (!shim->file)
        return false;
    const struct placement *placement = &shim->linked->placement;
    ranges_add(shim->gaps->shim_code, (struct range){placement->base, placement->base + SHIM_STATE_OFFSET});
    for (guint i = 0; i < shim->plan->anchors->len; i++)
        ranges_add(shim->gaps->shim_code,
                   (struct range){placement->trampoline_areas[i],
                                  placement->trampoline_areas[i] + TRAMPOLINE_AREA_BYTES});
    return true;
}

static void record_object_coverage(struct shim *shim, const struct patch_set *patch_set)
{
    shim->info.sees_objects = patch_set->covers_object_tables;
    shim->info.misses_objects = !patch_set->covers_object_tables && !patch_set->objects_use_malloc;
}

static bool install_while_stopped(struct ptrace_stop *stop, void *context, GError **error)
{
    struct shim *shim = context;
    /* A shim that an earlier profiler enabled still holds that profiler's samples. */
    if (read_config(shim).sample_interval && !loader_wipe(stop, shim->plan, shim->linked, error))
        return false;
    if (!shim->file && !map_shim(shim, stop, error))
        return false;
    scoped(patch_set) patch_set = read_patch_set(shim, shim->linked);
    record_object_coverage(shim, patch_set);
    return check_no_foreign_patches(shim, patch_set, error) && patch_set_apply(patch_set, stop, error);
}

static bool check_and_install(struct shim *shim, GError **error)
{
    scoped(patch_set) patch_set = read_patch_set(shim, shim->linked);
    if (!check_supported(shim, error) || !check_no_foreign_patches(shim, patch_set, error))
        return false;
    record_object_coverage(shim, patch_set);
    bool needs_system_calls = !shim->file || read_config(shim).sample_interval;
    if (!shim->file && !place_and_link(shim, error))
        return false;
    if ((needs_system_calls || patch_set->patches->len) &&
        !ptrace_stop_run(shim->process,
                         (struct ptrace_stop_request){install_while_stopped, shim, needs_system_calls},
                         &shim->info.paused_seconds, error))
        return false;
    assert(shim->file && shim->linked);
    shim->info.file = shim->file;
    shim->info.state = placement_state(&shim->linked->placement);
    log_info("process %d has the injected hooks at %#" G_GINT64_MODIFIER "x, after a pause of %.1f ms",
             shim->process->pid, shim->linked->placement.base, 1000 * shim->info.paused_seconds);
    return true;
}

struct shim *shim_install(const struct shim_plan *plan, const struct process *process, GError **error)
{
    scoped(shim) shim = shim_find(plan, process);
    if (!check_unused(shim, error))
        return NULL;
    g_autoptr(GError) failure = NULL;
    if (check_and_install(shim, &failure))
        return g_steal_pointer(&shim);
    fail(error, "%s, or leave out --inject to profile the process read-only", failure->message);
    return NULL;
}

bool shim_check_can_install(const struct shim_plan *plan, const struct process *process, GError **error)
{
    scoped_fd lock = shim_lock(process, false, error);
    scoped(shim) shim = shim_find(plan, process);
    scoped(patch_set) patch_set = read_patch_set(shim, shim->linked);
    return lock >= 0 && check_unused(shim, error) && check_supported(shim, error) &&
           check_no_foreign_patches(shim, patch_set, error) && (shim->file || place_and_link(shim, error)) &&
           ptrace_stop_check(process, error);
}

struct shim_info shim_info(const struct shim *shim)
{
    return shim->info;
}

uint64_t shim_site_offset(uint32_t site)
{
    return linked_shim_site_offset(site);
}

bool shim_enable(const struct shim *shim, uint32_t site, uint32_t sample_interval, uint32_t density,
                 GError **error)
{
    struct shim_config config = {site, density, sample_interval,
                                 (uint64_t)g_random_int() << 32 | g_random_int() | 1};
    uint64_t address = shim->info.state.start, seed_offset = offsetof(struct shim_config, seed);
    /* A nonzero seed is what enables the shim, so it is written after the rest of the config. */
    if (process_write(shim->process, address, &config, seed_offset) &&
        process_write(shim->process, address + seed_offset, &config.seed, sizeof(config.seed)))
        return true;
    const char *reason = g_strerror(errno);
    if (!process_has_memory(shim->process))
        return fail_as(error, ERROR_NO_PROCESS, "process %d has exited or run exec", shim->process->pid);
    return fail(error, "cannot enable the injected allocator hooks in process %d: %s; try again",
                shim->process->pid, reason);
}

bool shim_set_density(const struct shim *shim, uint32_t density)
{
    struct shim_config config = {.density = density};
    return process_write(shim->process, shim->info.state.start + offsetof(struct shim_config, density),
                         &config.density, sizeof(config.density));
}

bool shim_is_intact(const struct shim *shim)
{
    scoped(patch_set) patch_set = read_patch_set(shim, shim->linked);
    return !patch_set->patches->len && patch_set->covers_object_tables >= shim->info.sees_objects;
}

static bool unpatch(struct ptrace_stop *stop, void *context, GError **error)
{
    scoped(patch_set) patch_set = read_patch_set(context, NULL);
    return patch_set_apply(patch_set, stop, error);
}

static bool unpatch_and_wipe(struct ptrace_stop *stop, void *context, GError **error)
{
    const struct shim *shim = context;
    return unpatch(stop, context, error) && loader_wipe(stop, shim->plan, shim->linked, error);
}

bool shim_remove(const struct shim_plan *plan, const struct process *process, bool *was_installed,
                 GError **error)
{
    scoped(shim) shim = shim_find(plan, process);
    *was_installed =
        is_patched(shim) || read_config(shim).sample_interval || code_cave_is_in_use(&plan->cave, process);
    if (*was_installed)
        log_info("removing the injected hooks from process %d", process->pid);
    double paused_seconds;
    /*
     * Wiping the state takes a system call, which a seccomp filter added since the install may rule out. The
     * second attempt then only removes the patches.
     */
    return !*was_installed ||
           ptrace_stop_run(process, (struct ptrace_stop_request){unpatch_and_wipe, shim, true},
                           &paused_seconds, NULL) ||
           ptrace_stop_run(process, (struct ptrace_stop_request){unpatch, shim, false}, &paused_seconds,
                           error);
}
