#include "probe/bpf_handle.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/privilege.h"
#include "capture.skel.h"

/* At the default interval the smaller map stands for 128 GiB. An entry takes about 100 bytes of the kernel's.
 */
#define BLOCKS_MAX (1U << 18)
#define DENSE_BLOCKS_MAX (1U << 20)
#define DENSE_INTERVAL_BYTES (64U << 10)

#define SLOTS_BYTES (PROCESS_SLOTS * sizeof(struct watched_process))
#define BATCH_RECORDS 4096
#define KERNEL_BTF "/sys/kernel/btf/vmlinux"

struct kernel {
    struct capture_bpf *bpf;
    struct probe_programs programs;
    struct watched_process *slots;
};

static bool explain_load_failure(GError **error, int cause)
{
    if (cause == EPERM && has_capability(CAP_SYS_ADMIN) && is_in_first_user_namespace())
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
                "cannot load BPF programs: %s; this needs Linux 5.15 or later with no confidentiality "
                "lockdown, and PYHEAPBPF_DEBUG=1 "
                "shows the kernel's reason",
                g_strerror(cause));
}

bool kernel_check_btf(GError **error)
{
    return access(KERNEL_BTF, R_OK) == 0 ||
           fail(error, "this kernel has no BTF at " KERNEL_BTF "; use one built with CONFIG_DEBUG_INFO_BTF, "
                       "and in a container mount /sys");
}

static bool load(struct kernel *kernel, struct kernel_settings settings, GError **error)
{
    if (!kernel_check_btf(error))
        return false;
    struct stat pid_namespace;
    if (stat("/proc/self/ns/pid", &pid_namespace) != 0)
        return fail(error, "cannot read /proc/self: %s; mount /proc for this PID namespace",
                    g_strerror(errno));
    struct capture_bpf *bpf = kernel->bpf = capture_bpf__open();
    if (!bpf)
        return explain_load_failure(error, errno);

    bpf->rodata->sample_interval = settings.sample_interval;
    bpf->rodata->split_threads = settings.split_threads;
    bpf->rodata->follow_children = settings.follow_children;
    bpf->rodata->injects = settings.injects;
    bpf->rodata->unwinds = settings.unwinds;
    bpf->rodata->watches_gpus = settings.watches_gpus;
    bpf->rodata->daemon_pid_namespace = pid_namespace.st_ino;
    bpf_map__set_max_entries(bpf->maps.blocks,
                             settings.sample_interval < DENSE_INTERVAL_BYTES ? DENSE_BLOCKS_MAX : BLOCKS_MAX);
    bpf_map__set_max_entries(bpf->maps.gpu_blocks, settings.watches_gpus ? BLOCKS_MAX : 1);
    bpf_map__set_max_entries(bpf->maps.events, settings.unwinds ? NATIVE_RING_BYTES : RING_BYTES);
    kernel->programs = (struct probe_programs){.on_call = bpf->progs.on_call,
                                               .on_return = bpf->progs.on_return,
                                               .on_call_or_return = bpf->progs.on_call_or_return};
    if (!links_choose_kind(&kernel->programs.kind, error))
        return false;
    if (settings.links_to_threads)
        kernel->programs.kind = LINK_PERF;
    links_prepare(&kernel->programs);

    /* Attaches the tracepoints alone: the uprobe programs name no file. */
    if (capture_bpf__load(bpf) != 0 || capture_bpf__attach(bpf) != 0)
        return explain_load_failure(error, errno);
    void *slots =
        mmap(NULL, SLOTS_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, bpf_map__fd(bpf->maps.processes), 0);
    if (slots == MAP_FAILED)
        return explain_load_failure(error, errno);
    kernel->slots = slots;
    for (uint32_t slot = 1; slot < PROCESS_SLOTS; slot++)
        bpf_map_update_elem(bpf_map__fd(bpf->maps.free_slots), NULL, &slot, BPF_ANY);
    return true;
}

struct kernel *kernel_load(struct kernel_settings settings, GError **error)
{
    if (!g_getenv("PYHEAPBPF_DEBUG"))
        libbpf_set_print(NULL);
    scoped(kernel) kernel = g_new0(struct kernel, 1);
    return load(kernel, settings, error) ? g_steal_pointer(&kernel) : NULL;
}

void kernel_free(struct kernel *kernel)
{
    if (!kernel)
        return;
    if (kernel->slots)
        munmap(kernel->slots, SLOTS_BYTES);
    capture_bpf__destroy(kernel->bpf);
    g_free(kernel);
}

const struct probe_programs *kernel_probe_programs(const struct kernel *kernel)
{
    return &kernel->programs;
}

int kernel_ring_fd(const struct kernel *kernel)
{
    return bpf_map__fd(kernel->bpf->maps.events);
}

uint32_t kernel_ring_bytes(const struct kernel *kernel)
{
    return bpf_map__max_entries(kernel->bpf->maps.events);
}

uint32_t kernel_blocks_max(const struct kernel *kernel)
{
    return bpf_map__max_entries(kernel->bpf->maps.blocks);
}

uint32_t kernel_gpu_blocks_max(const struct kernel *kernel)
{
    return bpf_map__max_entries(kernel->bpf->maps.gpu_blocks);
}

void kernel_set_recording(struct kernel *kernel, bool recording)
{
    __atomic_store_n(&kernel->bpf->bss->recording, recording, __ATOMIC_SEQ_CST);
}

void kernel_set_block_thinning(struct kernel *kernel, uint32_t thinning)
{
    __atomic_store_n(&kernel->bpf->bss->block_thinning, thinning, __ATOMIC_SEQ_CST);
}

void kernel_set_pool_thinning(struct kernel *kernel, uint32_t thinning)
{
    __atomic_store_n(&kernel->bpf->bss->pool_thinning, thinning, __ATOMIC_SEQ_CST);
}

void kernel_set_gpu_thinning(struct kernel *kernel, uint32_t thinning)
{
    __atomic_store_n(&kernel->bpf->bss->gpu_thinning, thinning, __ATOMIC_SEQ_CST);
}

void kernel_set_page_level(struct kernel *kernel, uint32_t level)
{
    __atomic_store_n(&kernel->bpf->bss->page_level, level, __ATOMIC_SEQ_CST);
}

void kernel_renew_ids(struct kernel *kernel)
{
    __atomic_add_fetch(&kernel->bpf->bss->id_epoch, 1, __ATOMIC_SEQ_CST);
}

void kernel_expect_wakeup(struct kernel *kernel)
{
    __atomic_store_n(&kernel->bpf->bss->daemon_woken, false, __ATOMIC_SEQ_CST);
}

uint64_t kernel_losses(const struct kernel *kernel, enum kernel_loss loss)
{
    return __atomic_load_n(&kernel->bpf->bss->losses[loss], __ATOMIC_SEQ_CST);
}

void kernel_count_loss(struct kernel *kernel, enum kernel_loss loss)
{
    __atomic_add_fetch(&kernel->bpf->bss->losses[loss], 1, __ATOMIC_SEQ_CST);
}

int64_t kernel_chunks_gained(const struct kernel *kernel, uint32_t class)
{
    int64_t sum = 0;
    for (int stripe = 0; stripe < CLASS_STRIPES; stripe++)
        sum += __atomic_load_n(&kernel->bpf->bss->chunks_gained[stripe][class], __ATOMIC_RELAXED);
    return sum;
}

volatile struct watched_process *kernel_slot(const struct kernel *kernel, uint32_t slot)
{
    return &kernel->slots[slot];
}

uint64_t kernel_toll(const struct kernel *kernel, uint32_t slot, enum toll toll)
{
    uint64_t sum = 0;
    for (unsigned stripe = 0; stripe < TOLL_STRIPES; stripe++)
        sum += kernel_slot(kernel, slot)->tolls[stripe][toll];
    return sum;
}

uint32_t kernel_new_image_number(struct kernel *kernel, uint32_t slot)
{
    return image_number(__atomic_add_fetch(&kernel->bpf->bss->image_count, 1, __ATOMIC_SEQ_CST), slot);
}

uint32_t kernel_adopt(struct kernel *kernel, struct image_start start, uint32_t *image)
{
    uint32_t slot;
    if (bpf_map_lookup_and_delete_elem(bpf_map__fd(kernel->bpf->maps.free_slots), NULL, &slot) != 0)
        return 0;
    *image = kernel_new_image_number(kernel, slot);
    kernel->slots[slot] = (struct watched_process){.image = *image, .state = IMAGE_RUNNING, .start = start};
    if (bpf_map_update_elem(bpf_map__fd(kernel->bpf->maps.slots_by_pid), &start.pid, &slot, BPF_NOEXIST) == 0)
        return slot;
    int cause = errno;
    kernel_release_slot(kernel, slot);
    errno = cause;
    return 0;
}

bool kernel_follows(const struct kernel *kernel, uint32_t pid)
{
    uint32_t slot;
    return bpf_map_lookup_elem(bpf_map__fd(kernel->bpf->maps.slots_by_pid), &pid, &slot) == 0;
}

void kernel_release_slot(struct kernel *kernel, uint32_t slot)
{
    /* BPF has done this, unless the process exited just before it was adopted. */
    int by_pid = bpf_map__fd(kernel->bpf->maps.slots_by_pid);
    uint32_t pid = kernel->slots[slot].start.pid, listed;
    if (bpf_map_lookup_elem(by_pid, &pid, &listed) == 0 && listed == slot)
        bpf_map_delete_elem(by_pid, &pid);
    memset(&kernel->slots[slot], 0, sizeof(kernel->slots[slot]));
    bpf_map_update_elem(bpf_map__fd(kernel->bpf->maps.free_slots), NULL, &slot, BPF_ANY);
}

bool kernel_code_is_alive(const struct kernel *kernel, const struct code_summary *code)
{
    for (uint32_t is_provisional = 0; is_provisional <= 1; is_provisional++) {
        struct place place = {code->address, code->head.image, is_provisional};
        struct code_record record;
        if (bpf_map_lookup_elem(bpf_map__fd(kernel->bpf->maps.codes), &place, &record) == 0 &&
            record.id == code->head.subject)
            return true;
    }
    return false;
}

/* In batches, which go by bucket: stepping from key to key starts over whenever a key is deleted meanwhile.
 */
static bool visit_map(const struct bpf_map *map, record_visitor *visit, void *context)
{
    size_t record_bytes = bpf_map__value_size(map);
    g_autofree struct place *places = g_new(struct place, BATCH_RECORDS);
    g_autofree uint8_t *records = g_malloc_n(BATCH_RECORDS, record_bytes);
    __u32 bucket = 0;
    int result = 0;
    while (result == 0) {
        __u32 count = BATCH_RECORDS;
        result = bpf_map_lookup_batch(bpf_map__fd(map), &bucket, &bucket, places, records, &count, NULL);
        for (__u32 i = 0; (result == 0 || result == -ENOENT) && i < count; i++) {
            if (!visit(context, &places[i], records + i * record_bytes))
                bpf_map_delete_elem(bpf_map__fd(map), &places[i]);
        }
    }
    return result == -ENOENT;
}

bool kernel_visit_blocks(struct kernel *kernel, record_visitor *visit, void *context)
{
    return visit_map(kernel->bpf->maps.blocks, visit, context);
}

bool kernel_visit_gpu_blocks(struct kernel *kernel, record_visitor *visit, void *context)
{
    return visit_map(kernel->bpf->maps.gpu_blocks, visit, context);
}

bool kernel_visit_pools(struct kernel *kernel, record_visitor *visit, void *context)
{
    return visit_map(kernel->bpf->maps.pools, visit, context);
}

bool kernel_visit_mapped_blocks(struct kernel *kernel, record_visitor *visit, void *context)
{
    return visit_map(kernel->bpf->maps.mapped_blocks, visit, context) &&
           !kernel->bpf->bss->mapped_blocks_overflowed;
}
