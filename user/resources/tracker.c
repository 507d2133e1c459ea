#include "resources/tracker.h"

/*
 * accept() makes its file before it waits, so a file that no poll has seen may still appear. Up to this many
 * are remembered.
 */
#define UNSEEN_ORIGINS_MAX 65536

struct origin {
    const struct frame *frame;
    pid_t creator;
    uint64_t time_ns;
    uint64_t seen_poll; /* the number of the last poll that found it, or 0 */
};

static const struct {
    enum resource_kind kind;
    const char *name;
} descriptor_types[DESCRIPTOR_TYPES] = {
    [DESCRIPTOR_FILE] = {RESOURCE_FILES, NULL},     [DESCRIPTOR_PIPE] = {RESOURCE_PIPES, NULL},
    [DESCRIPTOR_UNIX] = {RESOURCE_SOCKETS, "Unix"}, [DESCRIPTOR_TCP] = {RESOURCE_SOCKETS, "TCP"},
    [DESCRIPTOR_UDP] = {RESOURCE_SOCKETS, "UDP"},   [DESCRIPTOR_OTHER_SOCKET] = {RESOURCE_SOCKETS, NULL},
};

struct resource_tracker *resource_tracker_new(void)
{
    struct resource_tracker *tracker = g_new0(struct resource_tracker, 1);
    tracker->groups = groups_new();
    tracker->files = tmpfs_files_new(tracker->groups);
    tracker->origins = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    tracker->group_by_child = g_hash_table_new(NULL, NULL);
    return tracker;
}

void resource_tracker_free(struct resource_tracker *tracker)
{
    g_hash_table_unref(tracker->group_by_child);
    g_hash_table_unref(tracker->origins);
    tmpfs_files_free(tracker->files);
    groups_free(tracker->groups);
    g_free(tracker);
}

/* What a shell or another program creates counts toward the Python line that started that program. */
void resource_tracker_on_created(struct resource_tracker *tracker, const struct creation_event *event,
                                 const struct frame *frame, pid_t pid)
{
    const struct origin *above = g_hash_table_lookup(tracker->origins, GSIZE_TO_POINTER(event->creator));
    bool is_inherited = above && event->is_process && !event->has_python_frames;
    struct origin origin = {is_inherited ? above->frame : frame, is_inherited ? above->creator : pid,
                            event->time_ns, 0};
    g_hash_table_insert(tracker->origins, GSIZE_TO_POINTER(event->head.value),
                        g_memdup2(&origin, sizeof(origin)));
}

void resource_tracker_on_filled(struct resource_tracker *tracker, const struct tmpfs_event *event,
                                const struct frame *frame, pid_t pid)
{
    const struct origin *above = g_hash_table_lookup(tracker->origins, GSIZE_TO_POINTER(event->head.value));
    bool is_inherited = above && (!frame || !frame->path);
    tracker->losses += !tmpfs_files_note(tracker->files, event, is_inherited ? above->frame : frame,
                                         is_inherited ? above->creator : pid);
}

/* An origin from before `created_ns` is that of an earlier object at the same address. */
static struct origin see_origin(struct resource_tracker *tracker, uint64_t object, uint64_t created_ns)
{
    struct origin *origin = g_hash_table_lookup(tracker->origins, GSIZE_TO_POINTER(object));
    if (!origin || origin->time_ns < created_ns)
        return (struct origin){0};
    origin->seen_poll = tracker->polls;
    return *origin;
}

static void set_name(struct group *group, const char *name)
{
    if (g_strcmp0(group->name, name) == 0)
        return;
    g_free(group->name);
    group->name = g_strdup(name);
}

static void count_tasks(struct resource_tracker *tracker, const GArray *tasks)
{
    g_hash_table_remove_all(tracker->group_by_child);
    for (guint i = 0; i < tasks->len; i++) {
        const struct task_record *task = &g_array_index(tasks, struct task_record, i);
        struct origin origin = see_origin(tracker, task->task, task->start_ns);
        bool is_process = task->pid == task->tid;
        struct group *group = groups_find(
            tracker->groups,
            (struct group_key){is_process ? RESOURCE_PROCESSES : RESOURCE_THREADS, 0, origin.frame});
        group_add(group, is_process ? origin.creator : (pid_t)task->pid, 0);
        g_array_append_vals(group->tasks, task, 1);
        group->ended_count += is_process && !task->mappings;
        if (is_process && origin.frame) {
            /* The newest may not have started its own program yet. */
            if (group->count <= (series_last(group->counts)->mean + 1) / 2)
                set_name(group, task->name);
            g_hash_table_insert(tracker->group_by_child, GUINT_TO_POINTER(task->pid), group);
        }
    }
}

/* Returns whether `value` is the first that has been offered for this key. */
static bool is_first_for(GHashTable *firsts, uint64_t key, uint32_t value)
{
    gpointer first = g_hash_table_lookup(firsts, GSIZE_TO_POINTER(key));
    if (!first)
        g_hash_table_insert(firsts, GSIZE_TO_POINTER(key), GUINT_TO_POINTER(value));
    return !first || GPOINTER_TO_UINT(first) == value;
}

/* A file or a pipe counts in the first process that has it, and a queue counts once however many descriptors
 * it has. */
static void count_descriptors(struct resource_tracker *tracker, const GArray *descriptors)
{
    g_autoptr(GHashTable) owners = g_hash_table_new(NULL, NULL), queues = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < descriptors->len; i++)
        is_first_for(queues, g_array_index(descriptors, struct descriptor_record, i).object, i + 1);
    for (guint i = 0; i < descriptors->len; i++) {
        struct descriptor_record record = g_array_index(descriptors, struct descriptor_record, i);
        if (!is_first_for(owners, record.type == DESCRIPTOR_PIPE ? record.object : record.file, record.tid) ||
            record.type >= DESCRIPTOR_TYPES)
            continue;
        record.queued_bytes +=
            g_hash_table_contains(queues, GSIZE_TO_POINTER(record.peer)) ? 0 : record.sent_bytes;
        record.queued_bytes *= is_first_for(queues, record.object, i + 1);
        const struct frame *frame = see_origin(tracker, record.file, 0).frame;
        struct group *group = tmpfs_files_group_of(tracker->files, record.object);
        if (!group) {
            group = groups_find(tracker->groups,
                                (struct group_key){descriptor_types[record.type].kind, record.type, frame});
            group_add(group, (pid_t)record.pid, record.queued_bytes);
            if (descriptor_types[record.type].name)
                set_name(group, descriptor_types[record.type].name);
        }
        g_array_append_val(group->descriptors, record);
    }
}

/* Forgets what has gone, and with `unseen_before_ns` also what was created before then and never seen. */
static void forget_origins(struct resource_tracker *tracker, uint64_t unseen_before_ns)
{
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, tracker->origins);
    for (const struct origin *origin; g_hash_table_iter_next(&iterator, NULL, (gpointer *)&origin);) {
        if (origin->seen_poll ? origin->seen_poll < tracker->polls : origin->time_ns < unseen_before_ns)
            g_hash_table_iter_remove(&iterator);
    }
}

void resource_tracker_apply(struct resource_tracker *tracker, const struct inventory *inventory)
{
    tracker->polls++;
    groups_begin_poll(tracker->groups);
    tmpfs_files_count(tracker->files, inventory->files);
    count_tasks(tracker, inventory->tasks);
    count_descriptors(tracker, inventory->descriptors);
    groups_end_poll(tracker->groups, inventory->ms, inventory->shared_bytes);
    bool has_too_many = g_hash_table_size(tracker->origins) >
                        inventory->tasks->len + inventory->descriptors->len + UNSEEN_ORIGINS_MAX;
    forget_origins(tracker, has_too_many ? inventory->started_ns : 0);
}

void resource_tracker_forget_unseen(struct resource_tracker *tracker)
{
    forget_origins(tracker, UINT64_MAX);
}

void resource_tracker_mark(const struct resource_tracker *tracker, struct marks *marks)
{
    const GPtrArray *groups = groups_all(tracker->groups);
    for (guint i = 0; i < groups->len; i++)
        mark(marks, ((const struct group *)groups->pdata[i])->key.frame);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, tracker->origins);
    for (const struct origin *origin; g_hash_table_iter_next(&iterator, NULL, (gpointer *)&origin);)
        mark(marks, origin->frame);
}
