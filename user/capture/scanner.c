#include "capture/scanner.h"

#include <stdatomic.h>

#include "probe/image.h"
#include "proc/identity.h"
#include "profile/holder_growth.h"
#include "scan/sample_lookup.h"
#include "scan/scan.h"

struct scanner {
    bool merges_workers;
    struct holders *first, *latest; /* the first and the latest whole scan */
    struct holders *partial;        /* the latest scan, if it was partial */
    gint64 first_us, started_us;
    GThread *thread;

    /* Both threads use these atomic fields. */
    struct scan_progress progress;
    _Atomic unsigned process, processes;
    _Atomic bool has_ended;

    /* While the scan thread runs, only that thread uses the fields below. */
    struct module_finder *finder;
    GArray *nodes;
    GHashTable *sampled_blocks;
    struct holders *found;
    struct image *leader; /* the first process that was scanned, which names the run */
    int64_t workers;
};

struct scanned_process {
    struct image *image;
    const struct image *parent; /* its nearest ancestor in the job, or NULL */
};

struct scanner *scanner_new(bool merges_workers)
{
    struct scanner *scanner = g_new0(struct scanner, 1);
    scanner->merges_workers = merges_workers;
    scanner->finder = attach_plan_finder_new();
    return scanner;
}

void scanner_free(struct scanner *scanner)
{
    if (!scanner)
        return;
    scanner_cancel(scanner);
    if (scanner->thread)
        g_thread_join(scanner->thread);
    image_free(scanner->leader);
    holders_free(scanner->found);
    module_finder_free(scanner->finder);
    holders_free(scanner->partial);
    holders_free(scanner->latest);
    holders_free(scanner->first);
    g_free(scanner);
}

static void scanned_process_clear(gpointer scanned)
{
    image_free(((struct scanned_process *)scanned)->image);
}

static const struct image *image_of(const GArray *job, pid_t pid)
{
    for (guint i = 0; i < job->len; i++) {
        if (g_array_index(job, struct scanned_process, i).image->process->pid == pid)
            return g_array_index(job, struct scanned_process, i).image;
    }
    return NULL;
}

static void add_process(struct scanner *scanner, GArray *job, pid_t pid, const struct image *parent)
{
    g_autoptr(GError) error = NULL;
    scoped(process) process = process_open(pid, &error);
    /* The child of a vfork shares its parent's objects, which must not count twice. */
    bool is_its_own = process && !process_shares_parent_memory(process);
    struct attach_plan *plan = is_its_own ? attach_plan_open(scanner->finder, process, &error) : NULL;
    if (error && !error_is(error, ERROR_NOT_PYTHON) && !error_is(error, ERROR_NO_PROCESS))
        scanner->found->stats.gaps[GAP_PROCESSES]++;
    if (!is_its_own)
        return;
    struct image_start start = {.pid = pid, .cause = STARTED_BEFORE_ATTACH};
    struct scanned_process scanned = {image_new(0, 0, start, g_steal_pointer(&process), parent), parent};
    if (plan)
        image_set_plan(scanned.image, plan);
    g_array_append_val(job, scanned);
}

static GArray *list_job(struct scanner *scanner)
{
    GArray *job = g_array_new(FALSE, FALSE, sizeof(struct scanned_process));
    g_array_set_clear_func(job, scanned_process_clear);
    g_autoptr(GArray) nodes = g_steal_pointer(&scanner->nodes);
    for (guint i = 0; i < nodes->len; i++) {
        struct tree_node node = g_array_index(nodes, struct tree_node, i);
        if (job->len < PROCESS_SLOTS - 1)
            add_process(scanner, job, node.pid, image_of(job, node.parent));
        else
            scanner->found->stats.gaps[GAP_PROCESSES]++;
    }
    /* If the user named both a process and its child, the nodes do not link them. */
    for (struct scanned_process *one = (struct scanned_process *)job->data;
         one < (struct scanned_process *)job->data + job->len; one++)
        one->parent = one->parent ? one->parent : image_of(job, process_lineage(one->image->process).parent);
    return job;
}

static void scan_one(struct scanner *scanner, struct scanned_process scanned)
{
    struct image *image = scanned.image;
    bool has_python_parent = scanned.parent && scanned.parent->plan;
    g_autofree char *name = image_name(image),
                    *label = image_label(image, scanner->merges_workers && scanned.parent);
    g_autoptr(GArray) none = g_array_new(FALSE, FALSE, sizeof(struct sampled_block));
    GArray *blocks = scanner->sampled_blocks
                         ? g_hash_table_lookup(scanner->sampled_blocks, GINT_TO_POINTER(image->process->pid))
                         : NULL;
    struct scan_target target = {
        .python = &image->python,
        .parent = has_python_parent ? scanned.parent->process : NULL,
        .source_roots = image->source_roots,
        .main_arena = image->plan->has_other_malloc ? (struct main_arena){0} : image->plan->main_arena,
        .program = name,
        .label = label,
        .sampled_blocks = blocks ? blocks : none,
    };
    if (!scan_process(&target, &scanner->progress, scanner->found))
        return;
    scanner->workers += g_strcmp0(image->role, "worker") == 0;
    scanner->leader = scanner->leader ? scanner->leader : image_ref(image);
}

static gpointer scan_job(gpointer context)
{
    struct scanner *scanner = context;
    struct scan_stats *stats = &scanner->found->stats;
    g_autoptr(GArray) job = list_job(scanner);
    module_finder_close_files(scanner->finder);
    for (guint i = 0; i < job->len; i++)
        scanner->processes += g_array_index(job, struct scanned_process, i).image->plan != NULL;
    for (guint i = 0; i < job->len; i++) {
        struct scanned_process scanned = g_array_index(job, struct scanned_process, i);
        scanner->process += scanned.image->plan != NULL;
        if (scanned.image->plan && scanner->progress.is_cancelled)
            stats->gaps[GAP_INTERRUPTED]++;
        else if (scanned.image->plan)
            scan_one(scanner, scanned);
    }
    stats->gaps[GAP_ENDED] += !stats->processes && !scanner->progress.is_cancelled;
    stats->seconds = (double)(g_get_monotonic_time() - scanner->started_us) / G_USEC_PER_SEC;
    g_clear_pointer(&scanner->sampled_blocks, g_hash_table_unref);
    scanner->has_ended = true;
    return NULL;
}

void scanner_start(struct scanner *scanner, GArray *nodes, GHashTable *sampled_blocks)
{
    g_assert(!scanner_is_busy(scanner));
    scanner->nodes = nodes;
    g_clear_pointer(&scanner->leader, image_free);
    scanner->sampled_blocks = sampled_blocks;
    scanner->found = holders_new();
    scanner->found->stats.time_us = g_get_real_time();
    scanner->started_us = g_get_monotonic_time();
    scanner->progress = (struct scan_progress){0};
    scanner->workers = 0;
    scanner->process = 0;
    scanner->processes = 0;
    scanner->has_ended = false;
    scanner->thread = g_thread_new("scanner", scan_job, scanner);
}

bool scanner_is_busy(const struct scanner *scanner)
{
    return scanner->thread != NULL;
}

void scanner_cancel(struct scanner *scanner)
{
    scanner->progress.is_cancelled = true;
}

/* A partial scan is not compared with others, because all that it missed would seem to have grown afterwards.
 */
bool scanner_collect(struct scanner *scanner)
{
    if (!scanner->thread || !scanner->has_ended)
        return false;
    g_thread_join(g_steal_pointer(&scanner->thread));
    struct holders *found = g_steal_pointer(&scanner->found);
    g_clear_pointer(&scanner->partial, holders_free);
    if (holders_are_partial(found)) {
        holders_track_growth(found, NULL, NULL, 0);
        scanner->partial = found;
        return true;
    }
    scanner->first_us = scanner->first ? scanner->first_us : scanner->started_us;
    holders_track_growth(found, scanner->latest, scanner->first,
                         (scanner->started_us - scanner->first_us) / 1000);
    scanner->first = scanner->first ? scanner->first : holders_ref(found);
    holders_free(scanner->latest);
    scanner->latest = found;
    return true;
}

struct scanner_status scanner_status(const struct scanner *scanner)
{
    return (struct scanner_status){scanner->progress.objects, scanner->process, scanner->processes,
                                   (double)(g_get_monotonic_time() - scanner->started_us) / G_USEC_PER_SEC};
}

/* If the job has become too large for a whole scan, the last whole scan would go on being shown for ever. */
struct holders *scanner_holders(const struct scanner *scanner)
{
    bool is_outgrown = scanner->partial && scanner->partial->stats.gaps[GAP_SCAN_MEMORY];
    return scanner->latest && !is_outgrown ? scanner->latest : scanner->partial;
}

void scanner_mark(const struct scanner *scanner, struct marks *marks)
{
    holders_mark(scanner->latest, marks);
    holders_mark(scanner->partial, marks);
}

struct snapshot *scanner_snapshot(const struct scanner *scanner)
{
    struct snapshot *snapshot = snapshot_new();
    struct holders *holders = scanner_holders(scanner);
    g_autofree char *id = g_uuid_string_random();
    snapshot_set_holders(snapshot, holders);
    snapshot->time_us = holders->stats.time_us;
    snapshot->watched_seconds = holders->stats.seconds;
    snapshot->run.id = snapshot_keep_text(snapshot, id);
    snapshot->run.host = host_name();
    snapshot->run.processes = holders->stats.processes;
    snapshot->run.workers = scanner->workers;
    snapshot->run.baseline_bytes = holders->stats.resident_bytes;
    if (scanner->leader) {
        snapshot->run.name = snapshot_keep_text(snapshot, scanner->leader->family);
        snapshot->run.python = scanner->leader->python.layout->name;
        snapshot->run.pid = scanner->leader->start.pid;
    }
    return snapshot;
}
