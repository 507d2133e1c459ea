#include "capture/prober.h"

#include "capture/return_safety.h"

/* Closes that wait at the same time share their waits. */
#define CLOSING_THREADS 32
#define CLOSING_MAX 128

struct prober {
    struct kernel *kernel;
    bool withholds_allocator_probes;
    struct return_safety safety;
    /* Made at first use, so that a command can be forked while there is only one thread. */
    GThreadPool *closers;
    gint closing;
};

struct prober *prober_new(struct kernel *kernel)
{
    struct prober *prober = g_new(struct prober, 1);
    *prober =
        (struct prober){kernel, .withholds_allocator_probes = g_getenv("PYHEAPBPF_NO_ALLOCATOR_PROBES")};
    return prober;
}

void prober_free(struct prober *prober)
{
    if (!prober)
        return;
    if (prober->closers)
        g_thread_pool_free(prober->closers, FALSE, TRUE);
    g_free(prober);
}

bool prober_place(struct prober *prober, const struct image *image, struct probes *probes, GError **error)
{
    const struct probe_programs *programs = kernel_probe_programs(prober->kernel);
    const struct sites *sites = image->program->sites;
    volatile struct watched_process *slot = kernel_slot(prober->kernel, image->slot);
    uint64_t cookie = probe_cookie(image->number, image->slot, (union site_facts){0});
    if (slot->described_image != image->number) {
        slot->python = program_description(image->program);
        slot->described_image = image->number;
    }
    if (!check_return_probes_are_safe(&prober->safety, programs, image->process, error))
        return false;
    probes->cold = links_attach(programs, image->process->pid, sites->cold, cookie, error);
    if (!probes->cold)
        return false;
    slot->probed_image = image->number;
    if (prober->withholds_allocator_probes)
        return true;
    probes->hot = links_attach(programs, image->process->pid, sites->hot, cookie, error);
    if (probes->hot)
        slot->heard_image = image->number;
    return probes->hot != NULL;
}

static void close_links(gpointer links, gpointer prober)
{
    links_free(links);
    g_atomic_int_add(&((struct prober *)prober)->closing, -1);
}

void prober_discard(struct prober *prober, struct links *links)
{
    if (!links)
        return;
    if (g_once_init_enter(&prober->closers))
        g_once_init_leave(&prober->closers,
                          g_thread_pool_new(close_links, prober, CLOSING_THREADS, FALSE, NULL));
    g_atomic_int_inc(&prober->closing);
    g_thread_pool_push(prober->closers, links, NULL);
}

bool prober_is_behind(const struct prober *prober)
{
    return g_atomic_int_get(&prober->closing) >= CLOSING_MAX;
}
