#include "capture/scanner.h"

#include <stdatomic.h>

#include "probe/image.h"
#include "proc/identity.h"
#include "profile/holder_growth.h"
#include "scan/sample_lookup.h"
#include "scan/scan.h"

/* In the order of a scan, a microsecond of waiting counts as a byte of growth, and less in a worker. */
#define WORKER_WAIT_US_PER_BYTE 4

struct scanner {
    bool merges_workers;
    struct holders *latest;  /* the latest whole scan */
    struct holders *partial; /* the latest scan, if it was partial */
    gint64 created_us, first_us, started_us;
    double seconds; /* that the last scan took */
    GThread *thread;

    /* Both threads use these atomic fields. */
    struct scan_progress progress;
    _Atomic unsigned process, processes;
    _Atomic bool has_ended;

    /* While the scan thread runs, only that thread uses the fields below. */
    struct module_finder *finder;
    struct scan_request request;
    GPtrArray *previous, *sizes; /* of struct process_sizes, with references */
    GArray *pids;
    GHashTable *lowest_resident; /* by pid, each process's fewest resident bytes at the start of a scan */
    struct holders *found;
    struct image *leader; /* the first process that was scanned, which names the run */
    int64_t workers;
};

struct scanned_process {
    struct image *image;
    const struct image *parent; /* its nearest ancestor in the job, or NULL */
    int64_t priority;
};

struct scanner *scanner_new(bool merges_workers)
{
    struct scanner *scanner = g_new0(struct scanner, 1);
    scanner->merges_workers = merges_workers;
    scanner->created_us = g_get_monotonic_time();
    scanner->finder = attach_plan_finder_new();
    scanner->previous = g_ptr_array_new_with_free_func((GDestroyNotify)process_sizes_free);
    scanner->sizes = g_ptr_array_new_with_free_func((GDestroyNotify)process_sizes_free);
    scanner->pids = g_array_new(FALSE, FALSE, sizeof(pid_t));
    scanner->lowest_resident = g_hash_table_new(NULL, NULL);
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
    g_hash_table_unref(scanner->lowest_resident);
    g_array_unref(scanner->pids);
    g_ptr_array_unref(scanner->sizes);
    g_ptr_array_unref(scanner->previous);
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
    struct scanned_process scanned = {image_new(0, 0, start, g_steal_pointer(&process), parent),
                                      .parent = parent};
    if (plan)
        image_set_plan(scanned.image, plan);
    g_array_append_val(job, scanned);
}

static GArray *list_job(struct scanner *scanner)
{
    GArray *job = g_array_new(FALSE, FALSE, sizeof(struct scanned_process));
    g_array_set_clear_func(job, scanned_process_clear);
    g_autoptr(GArray) nodes = g_steal_pointer(&scanner->request.nodes);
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

static const struct process_sizes *previous_sizes(const struct scanner *scanner, pid_t pid)
{
    for (guint i = 0; i < scanner->previous->len; i++) {
        if (((const struct process_sizes *)scanner->previous->pdata[i])->pid == pid)
            return scanner->previous->pdata[i];
    }
    return NULL;
}

static int higher_priority_first(gconstpointer left, gconstpointer right)
{
    int64_t a = ((const struct scanned_process *)left)->priority,
            b = ((const struct scanned_process *)right)->priority;
    return (a < b) - (a > b);
}

/* Puts first the processes that have grown the most, and those that have waited the longest for a scan. */
static void sort_by_growth(struct scanner *scanner, GArray *job)
{
    g_autoptr(GHashTable) earlier = scanner->lowest_resident;
    scanner->lowest_resident = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < job->len; i++) {
        struct scanned_process *scanned = &g_array_index(job, struct scanned_process, i);
        gpointer pid = GINT_TO_POINTER(scanned->image->process->pid);
        gsize resident = process_resident_bytes(scanned->image->process);
        gsize lowest = GPOINTER_TO_SIZE(g_hash_table_lookup(earlier, pid));
        lowest = lowest ? MIN(lowest, resident) : resident;
        g_hash_table_insert(scanner->lowest_resident, pid, GSIZE_TO_POINTER(lowest));
        const struct process_sizes *previous = previous_sizes(scanner, scanned->image->process->pid);
        int64_t waited_us = scanner->started_us - (previous ? previous->time_us : scanner->created_us);
        scanned->priority =
            (int64_t)(resident - lowest) + waited_us / (scanned->image->role ? WORKER_WAIT_US_PER_BYTE : 1);
    }
    g_array_sort(job, higher_priority_first);
}

static void scan_one(struct scanner *scanner, struct scanned_process scanned)
{
    struct image *image = scanned.image;
    bool has_python_parent = scanned.parent && scanned.parent->plan;
    g_autofree char *name = image_name(image),
                    *label = image_label(image, scanner->merges_workers && scanned.parent);
    g_autoptr(GArray) none = g_array_new(FALSE, FALSE, sizeof(struct sampled_block));
    GArray *blocks =
        scanner->request.sampled_blocks
            ? g_hash_table_lookup(scanner->request.sampled_blocks, GINT_TO_POINTER(image->process->pid))
            : NULL;
    struct scan_target target = {
        .python = &image->python,
        .parent = has_python_parent ? scanned.parent->process : NULL,
        .source_roots = image->source_roots,
        .main_arena = image->plan->has_other_malloc ? (struct main_arena){0} : image->plan->main_arena,
        .program = name,
        .label = label,
        .sampled_blocks = blocks ? blocks : none,
        .rank = image->rank,
        .previous = previous_sizes(scanner, image->process->pid),
    };
    if (scanner->request.is_quick) {
        struct process_sizes *sizes = scan_users_variables(&target, &scanner->progress);
        if (sizes)
            g_ptr_array_add(scanner->sizes, sizes);
        g_array_append_val(scanner->pids, image->process->pid);
        return;
    }
    if (!scan_process(&target, &scanner->progress, scanner->found, scanner->sizes))
        return;
    g_array_append_val(scanner->pids, image->process->pid);
    scanner->workers += g_strcmp0(image->role, "worker") == 0;
    scanner->leader = scanner->leader ? scanner->leader : image_ref(image);
}

static gpointer scan_job(gpointer context)
{
    struct scanner *scanner = context;
    struct scan_stats *stats = &scanner->found->stats;
    g_autoptr(GArray) job = list_job(scanner);
    module_finder_close_files(scanner->finder);
    if (scanner->request.seconds_max)
        sort_by_growth(scanner, job);
    for (guint i = 0; i < job->len; i++)
        scanner->processes += g_array_index(job, struct scanned_process, i).image->plan != NULL;
    for (guint i = 0; i < job->len; i++) {
        struct scanned_process scanned = g_array_index(job, struct scanned_process, i);
        if (!scanned.image->plan)
            continue;
        /* At least two are scanned, or a large first process would hide a leak in any other for minutes. */
        bool is_late = ++scanner->process > 2 && scanner->request.seconds_max &&
                       scanner_status(scanner).seconds > scanner->request.seconds_max;
        if (scanner->progress.is_cancelled || is_late) {
            stats->gaps[scanner->progress.is_cancelled ? GAP_INTERRUPTED : GAP_NO_TIME]++;
            g_array_append_val(scanner->pids, scanned.image->process->pid);
        } else {
            scan_one(scanner, scanned);
        }
    }
    stats->gaps[GAP_ENDED] += !stats->processes && !scanner->progress.is_cancelled;
    stats->seconds = (double)(g_get_monotonic_time() - scanner->started_us) / G_USEC_PER_SEC;
    g_clear_pointer(&scanner->request.sampled_blocks, g_hash_table_unref);
    scanner->has_ended = true;
    return NULL;
}

void scanner_start(struct scanner *scanner, struct scan_request request)
{
    g_assert(!scanner_is_busy(scanner));
    scanner->request = request;
    g_ptr_array_set_size(scanner->previous, 0);
    for (guint i = 0; request.previous && i < request.previous->len; i++)
        g_ptr_array_add(scanner->previous, process_sizes_ref(request.previous->pdata[i]));
    g_ptr_array_set_size(scanner->sizes, 0);
    g_array_set_size(scanner->pids, 0);
    g_clear_pointer(&scanner->leader, image_free);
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

bool scanner_is_running(const struct scanner *scanner)
{
    return scanner->thread && !scanner->has_ended;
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
    scanner->seconds = found->stats.seconds;
    g_ptr_array_set_size(scanner->previous, 0);
    g_clear_pointer(&scanner->partial, holders_free);
    if (holders_are_partial(found)) {
        holders_track_growth(found, NULL, NULL, 0);
        scanner->partial = found;
        return true;
    }
    scanner->first_us = scanner->latest ? scanner->first_us : scanner->started_us;
    holders_track_growth(found, scanner->latest, scanner->sizes,
                         (scanner->started_us - scanner->first_us) / 1000);
    holders_free(scanner->latest);
    scanner->latest = found;
    return true;
}

struct scan_result scanner_result(const struct scanner *scanner)
{
    return (struct scan_result){scanner->sizes, scanner->pids, scanner->seconds};
}

struct scanner_status scanner_status(const struct scanner *scanner)
{
    return (struct scanner_status){scanner->progress.objects, scanner->process, scanner->processes,
                                   (double)(g_get_monotonic_time() - scanner->started_us) / G_USEC_PER_SEC};
}

/* If the job has become too large for a whole scan, the last whole scan would go on being shown for ever. */
struct holders *scanner_holders(const struct scanner *scanner)
{
    bool is_outgrown =
        scanner->partial && !scanner->partial->stats.gaps[GAP_INTERRUPTED] &&
        (scanner->partial->stats.gaps[GAP_SCAN_MEMORY] || scanner->partial->stats.gaps[GAP_NO_TIME]);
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
