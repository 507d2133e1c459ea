#include "probe/torch.h"

#include <assert.h>
#include <string.h>

/* Parts of the mangled names of c10::reportMemoryUsageToProfiler and c10::reportOutOfMemoryToProfiler. */
#define REPORT "_ZN3c1027reportMemoryUsageToProfilerEPvl"
#define FAILURE "_ZN3c1027reportOutOfMemoryToProfilerEl"
#define DEVICE "NS_6DeviceE"
/* The totals are unsigned in recent versions of torch and signed in older ones. The oldest pass no totals. */
#define UNSIGNED_TOTALS "mm" DEVICE
#define SIGNED_TOTALS "ll" DEVICE
#define COUNT_CUDA_DEVICES "_ZN3c104cuda12device_countEv"
#define COUNT_HIP_DEVICES "_ZN3c103hip12device_countEv"
#define COUNT_XPU_DEVICES "_ZN3c103xpu12device_countEv"
#define CUDA_BACKEND "_ZN3c104cuda20CUDACachingAllocator9allocatorE"
#define HIP_BACKEND "_ZN3c103hip19HIPCachingAllocator9allocatorE"
#define CLASS_NAME_BYTES_MAX 160

static const struct named_function reporters[] = {
    {REPORT UNSIGNED_TOTALS, PROBE_GPU_REPORT, false},
    {REPORT SIGNED_TOTALS, PROBE_GPU_REPORT, false},
    {FAILURE UNSIGNED_TOTALS, PROBE_GPU_FAILURE, false},
    {FAILURE SIGNED_TOTALS, PROBE_GPU_FAILURE, false},
    {0},
};

struct module_finder *torch_finder_new(void)
{
    static const char *const markers[] = {
        REPORT UNSIGNED_TOTALS, REPORT SIGNED_TOTALS, REPORT DEVICE, COUNT_CUDA_DEVICES,
        COUNT_HIP_DEVICES,      COUNT_XPU_DEVICES,    NULL};
    return module_finder_new(markers);
}

/* Checks the environment that the process had at its exec. Any value other than 0 disables caching. */
static bool is_caching_disabled(const struct process *process)
{
    g_autoptr(GString) environment = process_entry(process, "environ");
    for (const char *entry = environment->str; entry < environment->str + environment->len;
         entry += strlen(entry) + 1) {
        if (g_str_has_prefix(entry, "PYTORCH_NO_CUDA_MEMORY_CACHING="))
            return !g_str_equal(strchr(entry, '='), "=0");
    }
    return false;
}

struct sites *torch_examine(struct torch *torch, const struct process *process, const GPtrArray *modules)
{
    struct sites *sites = sites_new();
    bool has_cuda = false;
    *torch = (struct torch){TORCH_WITHOUT_CUDA, 0};
    for (guint i = 0; i < modules->len; i++) {
        const struct module *module = modules->pdata[i];
        sites_add_exports(sites, module->binary, reporters);
        has_cuda |= module_export(module, COUNT_CUDA_DEVICES) || module_export(module, COUNT_HIP_DEVICES) ||
                    module_export(module, COUNT_XPU_DEVICES);
        uint64_t backend = MAX(module_export(module, CUDA_BACKEND), module_export(module, HIP_BACKEND));
        torch->backend_variable = MAX(torch->backend_variable, backend);
    }
    if (has_cuda)
        torch->state = !sites->cold->len              ? TORCH_TOO_OLD
                       : is_caching_disabled(process) ? TORCH_UNCACHED
                                                      : TORCH_WITH_CUDA;
    torch_check_backend(torch, process);
    return sites;
}

/*
 * The back end is recognised by its class name. In the Itanium C++ ABI, the word before an object's virtual
 * table points to its type_info, whose second word points to that name.
 */
void torch_check_backend(struct torch *torch, const struct process *process)
{
    if (!torch->backend_variable || torch->state != TORCH_WITH_CUDA)
        return;
    uint64_t table = process_read_word(process, process_read_word(process, torch->backend_variable));
    uint64_t type = process_read_word(process, table - sizeof(uint64_t));
    char name[CLASS_NAME_BYTES_MAX + 1] = "";
    process_read_some(process, process_read_word(process, type + sizeof(uint64_t)), name,
                      CLASS_NAME_BYTES_MAX);
    if (strstr(name, "MallocAsyncAllocator"))
        torch->state = TORCH_ASYNCHRONOUS;
    else if (strstr(name, "Allocator") && !strstr(name, "NativeCachingAllocator"))
        torch->state = TORCH_PLUGGABLE;
}

const char *torch_no_data_reason(enum torch_state state)
{
    static const char *const sentences[] = {
        [TORCH_ABSENT] =
            "The job has not loaded torch, and only GPU memory from torch's allocator is tracked.",
        [TORCH_WITHOUT_CUDA] = "The job's torch was built without GPU support (CUDA, ROCm or XPU).",
        [TORCH_WITH_CUDA] = "The job's torch supports CUDA, ROCm or XPU, but has reported no GPU allocation "
                            "since the attach.",
        [TORCH_TOO_OLD] =
            "The job's torch is too old to report its GPU memory; use a newer version of torch.",
        [TORCH_UNCACHED] = "torch reports no GPU allocations while PYTORCH_NO_CUDA_MEMORY_CACHING is set; "
                           "start the job without it.",
        [TORCH_ASYNCHRONOUS] = "torch's cudaMallocAsync back end reports no GPU allocations; start the job "
                               "with PYTORCH_CUDA_ALLOC_CONF=backend:native.",
        [TORCH_PLUGGABLE] =
            "A pluggable allocator has replaced torch's own GPU allocator, and it reports no allocations.",
    };
    assert(state < G_N_ELEMENTS(sentences));
    return sentences[state];
}
