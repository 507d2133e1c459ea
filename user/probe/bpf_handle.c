#include "probe/bpf_handle.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "base/log.h"
#include "base/page_size.h"
#include "base/privilege.h"
#include "capture.skel.h"
#include "probe/fault_links.h"

/* At the default --sample, the smaller map stands for 128 GiB. An entry takes about 100 bytes in the kernel.
 */
#define BLOCKS_MAX (1U << 18)
#define DENSE_BLOCKS_MAX (1U << 20)
#define DENSE_INTERVAL_BYTES (64U << 10)

#define SLOTS_BYTES (PROCESS_SLOTS * sizeof(struct process_slot))
#define BATCH_RECORDS 4096
#define KERNEL_BTF "/sys/kernel/btf/vmlinux"

struct bpf_handle {
    struct capture_bpf *skeleton;
    struct probe_programs programs;
    struct process_slot *slots;
    GPtrArray *fault_links; /* NULL while faults are not traced */
};

static bool explain_load_failure(GError **error, int cause)
{
    if (cause == EPERM && has_capability(CAP_SYS_ADMIN) && is_in_initial_user_namespace())
        return fail(
            error,
            "cannot load BPF programs, even as root: %s; lift the seccomp filter or the security policy "
            "that forbids bpf(2), as --privileged does in a container",
            g_strerror(cause));
    if (cause == EPERM || (cause == EACCES && !has_capability(CAP_SYS_ADMIN) && !has_capability(CAP_PERFMON)))
        return fail(error, "cannot load BPF programs: %s; %s", g_strerror(cause), privilege_advice());
    if (cause == ENOSYS)
        return fail(error,
                    "this kernel has no BPF, or a sandbox hides it; use a kernel with CONFIG_BPF_SYSCALL");
    return fail(error,
                "cannot load BPF programs: %s; this needs Linux 6.1 or later with no confidentiality "
                "lockdown, and PYHEAPBPF_DEBUG=1 "
                "shows the kernel's reason",
                g_strerror(cause));
}

bool bpf_handle_check_btf(GError **error)
{
    return access(KERNEL_BTF, R_OK) == 0 ||
           fail(error, "this kernel has no BTF at " KERNEL_BTF "; use one built with CONFIG_DEBUG_INFO_BTF, "
                       "and in a container mount /sys");
}

#define SMALL_CACHE_ENTRIES 16384

static void size_maps(struct capture_bpf *skeleton, struct bpf_settings settings)
{
    bool is_dense = settings.sample_interval < DENSE_INTERVAL_BYTES;
    bpf_map__set_max_entries(skeleton->maps.blocks, is_dense ? DENSE_BLOCKS_MAX : BLOCKS_MAX);
    bpf_map__set_max_entries(skeleton->maps.gpu_blocks, settings.watches_gpus ? BLOCKS_MAX : 1);
    bool has_few_events = settings.is_small_job && settings.starts_dense && !settings.watches_gpus;
    bpf_map__set_max_entries(skeleton->maps.events, settings.unwinds ? NATIVE_RING_BYTES
                                                    : has_few_events ? SMALL_RING_BYTES
                                                                     : RING_BYTES);
    /* The kernel allocates these two in full. They are caches, so a job that outgrows them only sends more.
     */
    if (has_few_events && !settings.unwinds) {
        bpf_map__set_max_entries(skeleton->maps.sent_stacks, SMALL_CACHE_ENTRIES);
        bpf_map__set_max_entries(skeleton->maps.codes, SMALL_CACHE_ENTRIES);
    }
    /* Before Linux 6.1, allocating an entry from a tracing program can deadlock. */
    struct utsname system;
    if (uname(&system) != 0 || strverscmp(system.release, "6.1") < 0)
        return;
    struct bpf_map *const growing[] = {skeleton->maps.blocks, skeleton->maps.pools,
                                       skeleton->maps.mapped_blocks};
    for (size_t i = 0; i < G_N_ELEMENTS(growing); i++)
        bpf_map__set_map_flags(growing[i], BPF_F_NO_PREALLOC);
}

static bool load(struct bpf_handle *bpf, struct bpf_settings settings, GError **error)
{
    if (!bpf_handle_check_btf(error))
        return false;
    struct stat pid_namespace;
    if (stat("/proc/self/ns/pid", &pid_namespace) != 0)
        return fail(error, "cannot read /proc/self: %s; mount /proc for this PID namespace",
                    g_strerror(errno));
    struct capture_bpf *skeleton = bpf->skeleton = capture_bpf__open();
    if (!skeleton)
        return explain_load_failure(error, errno);

    skeleton->rodata->sample_interval = settings.sample_interval;
    skeleton->rodata->kernel_page_size = kernel_page_bytes();
    skeleton->rodata->split_threads = settings.split_threads;
    skeleton->rodata->follow_children = settings.follow_children;
    skeleton->rodata->injects = settings.injects;
    skeleton->rodata->unwinds = settings.unwinds;
    skeleton->rodata->watches_gpus = settings.watches_gpus;
    skeleton->rodata->profiler_pid_namespace = pid_namespace.st_ino;
    size_maps(skeleton, settings);
    bpf_program__set_autoload(skeleton->progs.on_watchpoint, settings.has_watchpoints);
    skeleton->rodata->finds_mappings =
        libbpf_probe_bpf_helper(BPF_PROG_TYPE_RAW_TRACEPOINT, BPF_FUNC_find_vma, NULL) == 1;
    bpf_program__set_autoattach(skeleton->progs.on_slab_alloc, false);
    bpf_program__set_autoattach(skeleton->progs.on_page_alloc, false);
    fault_links_prepare(skeleton->obj);
    bpf->programs = (struct probe_programs){.on_call = skeleton->progs.on_call,
                                            .on_return = skeleton->progs.on_return,
                                            .on_call_or_return = skeleton->progs.on_call_or_return};
    if (!uprobe_links_choose_kind(&bpf->programs.kind, error))
        return false;
    if (settings.links_to_threads)
        bpf->programs.kind = LINK_PERF;
    uprobe_links_prepare(&bpf->programs);

    /* This attaches only the tracepoints and iterators, because the uprobe programs name no file. */
    if (capture_bpf__load(skeleton) != 0 || capture_bpf__attach(skeleton) != 0)
        return explain_load_failure(error, errno);
    if (!bpf_handle_trace_faults(bpf, true))
        return fail(error, "cannot trace page faults: %s; %s", g_strerror(errno),
                    has_capability(CAP_SYS_ADMIN)
                        ? "lift any seccomp filter or security policy that forbids perf_event_open(2)"
                        : "run pyheapbpf with CAP_SYS_ADMIN, which this kernel requires for perf events");
    void *slots =
        mmap(NULL, SLOTS_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, bpf_map__fd(skeleton->maps.processes), 0);
    if (slots == MAP_FAILED)
        return explain_load_failure(error, errno);
    bpf->slots = slots;
    log_info("loaded the BPF programs, for %s links", link_kind_names[bpf->programs.kind]);
    for (uint32_t slot = 1; slot < PROCESS_SLOTS; slot++)
        bpf_map_update_elem(bpf_map__fd(skeleton->maps.free_slots), NULL, &slot, BPF_ANY);
    return true;
}

struct bpf_handle *bpf_handle_load(struct bpf_settings settings, GError **error)
{
    if (!g_getenv("PYHEAPBPF_DEBUG"))
        libbpf_set_print(NULL);
    scoped(bpf_handle) bpf = g_new0(struct bpf_handle, 1);
    return load(bpf, settings, error) ? g_steal_pointer(&bpf) : NULL;
}

void bpf_handle_free(struct bpf_handle *bpf)
{
    if (!bpf)
        return;
    if (bpf->slots)
        munmap(bpf->slots, SLOTS_BYTES);
    bpf_handle_trace_faults(bpf, false);
    capture_bpf__destroy(bpf->skeleton);
    g_free(bpf);
}

const struct probe_programs *bpf_handle_probe_programs(const struct bpf_handle *bpf)
{
    return &bpf->programs;
}

struct inventory_programs bpf_handle_inventory_programs(const struct bpf_handle *bpf)
{
    struct capture_bpf *skeleton = bpf->skeleton;
    return (struct inventory_programs){skeleton->links.list_tasks,    skeleton->links.list_descriptors,
                                       skeleton->progs.measure_tmpfs, skeleton->bss->tmpfs_batch,
                                       skeleton->progs.on_slab_alloc, skeleton->progs.on_page_alloc};
}

uint64_t bpf_handle_fault_count(const struct bpf_handle *bpf, unsigned counter)
{
    return __atomic_load_n(&bpf->skeleton->bss->fault_counts[counter][0], __ATOMIC_RELAXED);
}

bool bpf_handle_trace_faults(struct bpf_handle *bpf, bool is_wanted)
{
    if (!is_wanted)
        g_clear_pointer(&bpf->fault_links, g_ptr_array_unref);
    else if (!bpf->fault_links)
        bpf->fault_links = fault_links_attach(bpf->skeleton->obj);
    return bpf->fault_links != NULL;
}

int bpf_handle_ring_fd(const struct bpf_handle *bpf)
{
    return bpf_map__fd(bpf->skeleton->maps.events);
}

uint32_t bpf_handle_ring_bytes(const struct bpf_handle *bpf)
{
    return bpf_map__max_entries(bpf->skeleton->maps.events);
}

uint32_t bpf_handle_blocks_max(const struct bpf_handle *bpf)
{
    return bpf_map__max_entries(bpf->skeleton->maps.blocks);
}

uint32_t bpf_handle_gpu_blocks_max(const struct bpf_handle *bpf)
{
    return bpf_map__max_entries(bpf->skeleton->maps.gpu_blocks);
}

void bpf_handle_set_recording(struct bpf_handle *bpf, bool recording)
{
    __atomic_store_n(&bpf->skeleton->bss->recording, recording, __ATOMIC_SEQ_CST);
}

void bpf_handle_set_block_downsampling(struct bpf_handle *bpf, uint32_t downsampling)
{
    __atomic_store_n(&bpf->skeleton->bss->block_downsampling, downsampling, __ATOMIC_SEQ_CST);
}

void bpf_handle_set_pool_downsampling(struct bpf_handle *bpf, uint32_t downsampling)
{
    __atomic_store_n(&bpf->skeleton->bss->pool_downsampling, downsampling, __ATOMIC_SEQ_CST);
}

void bpf_handle_set_gpu_downsampling(struct bpf_handle *bpf, uint32_t downsampling)
{
    __atomic_store_n(&bpf->skeleton->bss->gpu_downsampling, downsampling, __ATOMIC_SEQ_CST);
}

void bpf_handle_set_block_density(struct bpf_handle *bpf, uint32_t density)
{
    __atomic_store_n(&bpf->skeleton->bss->block_density, density, __ATOMIC_SEQ_CST);
}

uint32_t bpf_handle_block_density(const struct bpf_handle *bpf)
{
    return __atomic_load_n(&bpf->skeleton->bss->block_density, __ATOMIC_SEQ_CST);
}

void bpf_handle_set_page_level(struct bpf_handle *bpf, uint32_t level)
{
    __atomic_store_n(&bpf->skeleton->bss->page_level, level, __ATOMIC_SEQ_CST);
}

void bpf_handle_reset_ids(struct bpf_handle *bpf)
{
    __atomic_add_fetch(&bpf->skeleton->bss->id_epoch, 1, __ATOMIC_SEQ_CST);
}

void bpf_handle_expect_wakeup(struct bpf_handle *bpf)
{
    __atomic_store_n(&bpf->skeleton->bss->profiler_woken, false, __ATOMIC_SEQ_CST);
}

uint64_t bpf_handle_losses(const struct bpf_handle *bpf, enum kernel_loss loss)
{
    return __atomic_load_n(&bpf->skeleton->bss->losses[loss], __ATOMIC_SEQ_CST);
}

void bpf_handle_count_loss(struct bpf_handle *bpf, enum kernel_loss loss)
{
    __atomic_add_fetch(&bpf->skeleton->bss->losses[loss], 1, __ATOMIC_SEQ_CST);
}

int64_t bpf_handle_chunks_gained(const struct bpf_handle *bpf, uint32_t class)
{
    int64_t sum = 0;
    for (int stripe = 0; stripe < CLASS_STRIPES; stripe++)
        sum += __atomic_load_n(&bpf->skeleton->bss->chunks_gained[stripe][class], __ATOMIC_RELAXED);
    return sum;
}

volatile struct process_slot *bpf_handle_slot(const struct bpf_handle *bpf, uint32_t slot)
{
    g_assert(slot < PROCESS_SLOTS);
    return &bpf->slots[slot];
}

uint64_t bpf_handle_counter(const struct bpf_handle *bpf, uint32_t slot, enum probe_counter counter)
{
    uint64_t sum = 0;
    for (unsigned stripe = 0; stripe < COUNTER_STRIPES; stripe++)
        sum += bpf_handle_slot(bpf, slot)->counters[stripe][counter];
    return sum;
}

bool bpf_handle_image_is_running(const struct bpf_handle *bpf, uint32_t slot, uint32_t image)
{
    const volatile struct process_slot *process = bpf_handle_slot(bpf, slot);
    return process->image == image && process->state == IMAGE_RUNNING;
}

void bpf_handle_set_enabled_image(struct bpf_handle *bpf, uint32_t slot, uint32_t image)
{
    __atomic_store_n(&bpf->slots[slot].enabled_image, image, __ATOMIC_SEQ_CST);
}

uint32_t bpf_handle_enabled_image(const struct bpf_handle *bpf, uint32_t slot)
{
    return __atomic_load_n(&bpf->slots[slot].enabled_image, __ATOMIC_SEQ_CST);
}

uint32_t bpf_handle_new_image_number(struct bpf_handle *bpf, uint32_t slot)
{
    return image_number(__atomic_add_fetch(&bpf->skeleton->bss->image_count, 1, __ATOMIC_SEQ_CST), slot);
}

uint32_t bpf_handle_adopt(struct bpf_handle *bpf, struct image_start start, uint32_t *image)
{
    uint32_t slot;
    if (bpf_map_lookup_and_delete_elem(bpf_map__fd(bpf->skeleton->maps.free_slots), NULL, &slot) != 0)
        return 0;
    *image = bpf_handle_new_image_number(bpf, slot);
    bpf->slots[slot] = (struct process_slot){.image = *image, .state = IMAGE_RUNNING, .start = start};
    if (bpf_map_update_elem(bpf_map__fd(bpf->skeleton->maps.slots_by_pid), &start.pid, &slot, BPF_NOEXIST) ==
        0) {
        __atomic_add_fetch(&bpf->skeleton->bss->slots_epoch, 1, __ATOMIC_SEQ_CST);
        return slot;
    }
    int cause = errno;
    bpf_handle_release_slot(bpf, slot);
    errno = cause;
    return 0;
}

bool bpf_handle_follows(const struct bpf_handle *bpf, uint32_t pid)
{
    uint32_t slot;
    return bpf_map_lookup_elem(bpf_map__fd(bpf->skeleton->maps.slots_by_pid), &pid, &slot) == 0;
}

void bpf_handle_release_slot(struct bpf_handle *bpf, uint32_t slot)
{
    /* BPF has deleted the pid already, unless the process exited just before it was adopted. */
    int by_pid = bpf_map__fd(bpf->skeleton->maps.slots_by_pid);
    uint32_t pid = bpf->slots[slot].start.pid, listed;
    if (bpf_map_lookup_elem(by_pid, &pid, &listed) == 0 && listed == slot)
        bpf_map_delete_elem(by_pid, &pid);
    __atomic_add_fetch(&bpf->skeleton->bss->slots_epoch, 1, __ATOMIC_SEQ_CST);
    memset(&bpf->slots[slot], 0, sizeof(bpf->slots[slot]));
    bpf_map_update_elem(bpf_map__fd(bpf->skeleton->maps.free_slots), NULL, &slot, BPF_ANY);
}

bool bpf_handle_code_is_alive(const struct bpf_handle *bpf, const struct code_summary *code)
{
    for (uint32_t is_provisional = 0; is_provisional <= 1; is_provisional++) {
        struct map_key key = {code->address, code->head.image, is_provisional};
        struct code_record record;
        if (bpf_map_lookup_elem(bpf_map__fd(bpf->skeleton->maps.codes), &key, &record) == 0 &&
            record.id == code->head.value)
            return true;
    }
    return false;
}

int bpf_handle_watchpoint_program_fd(const struct bpf_handle *bpf)
{
    return bpf_program__fd(bpf->skeleton->progs.on_watchpoint);
}

bool bpf_handle_add_watchpoint(struct bpf_handle *bpf, const struct map_key *key,
                               const struct watchpoint_record *record)
{
    return bpf_map_update_elem(bpf_map__fd(bpf->skeleton->maps.watchpoints), key, record, BPF_NOEXIST) == 0;
}

void bpf_handle_delete_watchpoint(struct bpf_handle *bpf, const struct map_key *key)
{
    bpf_map_delete_elem(bpf_map__fd(bpf->skeleton->maps.watchpoints), key);
}

/* Reads in batches, which go by hash bucket. Stepping from key to key would start over whenever a key is
 * deleted. */
static bool visit_map(const struct bpf_map *map, record_visitor *visit, void *context)
{
    size_t record_bytes = bpf_map__value_size(map);
    g_autofree struct map_key *keys = g_new(struct map_key, BATCH_RECORDS);
    g_autofree uint8_t *records = g_malloc_n(BATCH_RECORDS, record_bytes);
    __u32 bucket = 0;
    int result = 0;
    while (result == 0) {
        __u32 count = BATCH_RECORDS;
        result = bpf_map_lookup_batch(bpf_map__fd(map), &bucket, &bucket, keys, records, &count, NULL);
        for (__u32 i = 0; (result == 0 || result == -ENOENT) && i < count; i++) {
            if (!visit(context, &keys[i], records + i * record_bytes))
                bpf_map_delete_elem(bpf_map__fd(map), &keys[i]);
        }
    }
    return result == -ENOENT;
}

bool bpf_handle_visit_blocks(struct bpf_handle *bpf, record_visitor *visit, void *context)
{
    return visit_map(bpf->skeleton->maps.blocks, visit, context);
}

bool bpf_handle_visit_gpu_blocks(struct bpf_handle *bpf, record_visitor *visit, void *context)
{
    return visit_map(bpf->skeleton->maps.gpu_blocks, visit, context);
}

bool bpf_handle_visit_pools(struct bpf_handle *bpf, record_visitor *visit, void *context)
{
    return visit_map(bpf->skeleton->maps.pools, visit, context);
}

bool bpf_handle_visit_mapped_blocks(struct bpf_handle *bpf, record_visitor *visit, void *context)
{
    return visit_map(bpf->skeleton->maps.mapped_blocks, visit, context) &&
           !bpf->skeleton->bss->mapped_blocks_overflowed;
}
