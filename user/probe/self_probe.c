#include "probe/self_probe.h"

#include <fcntl.h>
#include <link.h>

/* dl_iterate_phdr() lists the executable first, so this stops after one object. */
static int store_load_bias(struct dl_phdr_info *object, size_t size G_GNUC_UNUSED, void *bias)
{
    *(uint64_t *)bias = object->dlpi_addr;
    return 1;
}

struct uprobe_links *self_probe_attach(const struct probe_programs *programs, pid_t pid,
                                       const struct self_probe_site *own, size_t count, GError **error)
{
    scoped(binary) self = binary_open(open("/proc/self/exe", O_RDONLY | O_CLOEXEC));
    if (!self) {
        fail(error, "cannot read /proc/self/exe; mount /proc for this PID namespace");
        return NULL;
    }
    uint64_t bias = 0;
    dl_iterate_phdr(store_load_bias, &bias);
    g_autoptr(GArray) sites = g_array_new(FALSE, FALSE, sizeof(struct probe_site));
    for (size_t i = 0; i < count; i++) {
        struct probe_site site = {self, binary_file_offset(self, (uintptr_t)own[i].function - bias),
                                  own[i].cookie, own[i].when};
        g_array_append_val(sites, site);
    }
    return uprobe_links_attach(programs, pid, sites, 0, error);
}
