#include "collect/polls/pool_poll.h"

#include "collect/downsample.h"
#include "collect/lock.h"
#include "python/pools.h"

#define NEW_POOLS_PER_POLL 64

bool recorder_wants_pool_poll(const struct recorder *recorder)
{
    assert_collect_locked();
    return count_pools(recorder) > recorder->pools_at_last_poll + NEW_POOLS_PER_POLL;
}

static void poll_image(struct recorder *recorder, struct image *image)
{
    struct image_accounts *accounts = accounts_of(recorder, image->number);
    if (!accounts)
        return;
    struct interpreter python = image->python;
    g_autoptr(GArray) readings = pools_list(accounts->pools);
    {
        COLLECT_UNLOCKED();
        pools_read(readings, &python);
    }
    accounts = accounts_of(recorder, image->number);
    if (accounts && image_is_running(recorder, image))
        pools_apply(accounts->pools, readings);
}

void recorder_poll_pools(struct recorder *recorder)
{
    assert_collect_locked();
    g_autoptr(GPtrArray) images = g_ptr_array_new_with_free_func((GDestroyNotify)image_free);
    for (guint i = 0; i < recorder->accounts->len; i++) {
        const struct image_accounts *accounts = recorder->accounts->pdata[i];
        struct image *image = accounts->image;
        bool is_tracked = bpf_handle_enabled_image(recorder->bpf, image->slot) == image->number;
        if (live_allocs_count(accounts->pools) && (is_tracked || accounts->is_paused) &&
            bpf_handle_image_is_running(recorder->bpf, image->slot, image->number))
            g_ptr_array_add(images, image_ref(image));
    }
    for (guint i = 0; i < images->len; i++)
        poll_image(recorder, images->pdata[i]);
    recorder->pools_at_last_poll = count_pools(recorder);
}
