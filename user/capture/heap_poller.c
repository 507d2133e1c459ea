#include "capture/heap_poller.h"

#include <math.h>

#include "base/duty_cycle.h"
#include "base/log.h"
#include "ledger/heap_level.h"
#include "python/pools.h"

#define SECOND_US ((gint64)G_USEC_PER_SEC)
/* A trough is the lowest RSS within this time. A process grows when a trough is the highest of late. */
#define TROUGH_US (2 * SECOND_US)
#define RECORD_US (120 * SECOND_US)
#define RECORD_MARGIN_BYTES (256 << 10)
/* A process is read for this long after it was first seen, and after its last sign of growth. */
#define READING_US (40 * SECOND_US)
/* RSS counts as rising for this long after a record. A heap explains that if it has this share of the rate.
 */
#define RISING_US (15 * SECOND_US)
#define HEAP_SHARE_MIN 0.7

static const struct duty_limit checking_limit = {.idle_ratio = 200, .idle_us_max = SECOND_US};
static const struct duty_limit reading_limit = {.idle_ratio = 15, .idle_us_min = SECOND_US * 4 / 10};

struct watched_heap {
    gint64 trough_ends_us, record_ends_us, grew_us;
    struct heap_level troughs; /* for the rate of RSS */
    uint64_t trough_bytes, record_bytes, earlier_record_bytes;
    double cpu_seconds; /* at the last reading */
};

struct heap_poller {
    struct collector *collector;
    GHashTable *heaps; /* struct watched_heap, by image number */
    struct duty_cycle checking, reading;
    bool sees_other_growth;
};

struct heap_poller *heap_poller_new(struct collector *collector)
{
    struct heap_poller poller = {collector, .heaps = g_hash_table_new_full(NULL, NULL, NULL, g_free)};
    return g_memdup2(&poller, sizeof(poller));
}

void heap_poller_free(struct heap_poller *poller)
{
    if (!poller)
        return;
    g_hash_table_unref(poller->heaps);
    g_free(poller);
}

static void note_rss(struct watched_heap *heap, uint64_t bytes, gint64 now_us)
{
    heap->trough_bytes = MIN(heap->trough_bytes, bytes);
    if (now_us < heap->trough_ends_us)
        return;
    if (heap->trough_bytes > MAX(heap->record_bytes, heap->earlier_record_bytes) + RECORD_MARGIN_BYTES) {
        heap->record_bytes = heap->trough_bytes;
        heap->grew_us = now_us;
    }
    heap_level_add(&heap->troughs,
                   (struct heap_reading){(double)now_us / SECOND_US, (double)heap->trough_bytes});
    if (now_us >= heap->record_ends_us) {
        heap->earlier_record_bytes = heap->record_bytes;
        heap->record_bytes = heap->trough_bytes;
        heap->record_ends_us = now_us + RECORD_US;
    }
    heap->trough_bytes = bytes;
    heap->trough_ends_us = now_us + TROUGH_US;
}

/* Returns false if the process has not run since the last reading. */
static bool read_heap(struct heap_poller *poller, const struct probed_process *probed,
                      struct watched_heap *heap)
{
    const struct process *process = probed->image->process;
    double cpu_seconds = process_cpu_time(process).total_seconds;
    if (cpu_seconds == heap->cpu_seconds)
        return false;
    heap->cpu_seconds = cpu_seconds;
    scoped(residency) found = pagemap_poll(process, probed->heap_request);
    if (!found)
        return false;
    glibc_heap_poll(process, probed->main_arena, found);
    pools_poll_pages(process, found);
    if (!found->stopped_near_oom && process_has_memory(process))
        tracking_apply_heap(poller->collector, probed, found);
    return true;
}

void heap_poller_poll(struct heap_poller *poller)
{
    if (!duty_cycle_is_due(poller->checking, checking_limit))
        return;
    gint64 now_us = g_get_monotonic_time();
    g_autoptr(GArray) processes = tracking_list_processes(poller->collector);
    g_autoptr(GHashTable) before = poller->heaps;
    poller->sees_other_growth = false;
    poller->heaps = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    for (guint i = 0; i < processes->len; i++) {
        const struct probed_process *probed = &g_array_index(processes, struct probed_process, i);
        gpointer key = GUINT_TO_POINTER(probed->image->number);
        struct watched_heap *heap;
        if (!g_hash_table_steal_extended(before, key, NULL, (gpointer *)&heap))
            heap = g_memdup2(&(struct watched_heap){.trough_bytes = UINT64_MAX}, sizeof(struct watched_heap));
        g_hash_table_insert(poller->heaps, key, heap);
        note_rss(heap, process_resident_bytes(probed->image->process), now_us);
        poller->sees_other_growth |=
            now_us < heap->grew_us + RISING_US &&
            probed->heap_bytes_per_second <= HEAP_SHARE_MIN * fmax(heap->troughs.bytes_per_second, 0);
    }
    poller->checking = duty_cycle_since(now_us);
    if (!duty_cycle_is_due(poller->reading, reading_limit))
        return;
    guint count = 0;
    for (guint i = 0; i < processes->len; i++) {
        const struct probed_process *probed = &g_array_index(processes, struct probed_process, i);
        struct watched_heap *heap =
            g_hash_table_lookup(poller->heaps, GUINT_TO_POINTER(probed->image->number));
        count += now_us < heap->grew_us + READING_US && read_heap(poller, probed, heap);
    }
    poller->reading = duty_cycle_since(now_us);
    if (count)
        log_debug("read the heaps of %u processes in %.1f ms", count, (double)poller->reading.work_us / 1000);
}

bool heap_poller_sees_other_growth(const struct heap_poller *poller)
{
    return poller->sees_other_growth;
}
