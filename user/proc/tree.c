#include "proc/tree.h"

#include "base/blocking.h"

/* A fork bomb must not make the list endless. */
#define NODES_MAX 65536

static struct lineage lineage_of(pid_t pid)
{
    scoped(process) process = process_open_directory(pid);
    return process_lineage(process);
}

struct orphan {
    pid_t pid;
    struct lineage lineage;
};

/*
 * Lists the forks on this machine whose parents have exited. Each exec puts the stack at a random address and
 * a fork keeps it, so a fork whose stack is not where its parent's is has been given a new parent.
 */
static GArray *list_orphans(void)
{
    GArray *orphans = g_array_new(FALSE, FALSE, sizeof(struct orphan));
    g_autoptr(GDir) all = g_dir_open("/proc", 0, NULL);
    for (const char *name; all && (name = g_dir_read_name(all));) {
        pid_t pid = (pid_t)g_ascii_strtoll(name, NULL, 10);
        struct orphan orphan = {pid, pid ? lineage_of(pid) : (struct lineage){0}};
        if (orphan.lineage.is_fork && orphan.lineage.stack_start &&
            lineage_of(orphan.lineage.parent).stack_start != orphan.lineage.stack_start)
            g_array_append_val(orphans, orphan);
    }
    return orphans;
}

/*
 * Returns the pids of the process's children, and of the orphans that descend from it. `orphans` may be NULL.
 */
static GArray *list_children(const struct process *process, const GArray *orphans)
{
    GArray *pids = process_children(process);
    struct lineage own = process_lineage(process);
    /*
     * All forks with this stack address descend from the process that called exec, but not from each other.
     * So only that process adopts them.
     */
    for (guint i = 0; orphans && !own.is_fork && i < orphans->len; i++) {
        const struct orphan *orphan = &g_array_index(orphans, struct orphan, i);
        if (orphan->lineage.stack_start == own.stack_start && orphan->lineage.code_start == own.code_start &&
            orphan->lineage.start_ticks >= own.start_ticks)
            g_array_append_val(pids, orphan->pid);
    }
    return pids;
}

static void enqueue(GArray *queue, GHashTable *seen, struct tree_node node)
{
    if (node.pid != getpid() && queue->len < NODES_MAX && g_hash_table_add(seen, GINT_TO_POINTER(node.pid)))
        g_array_append_val(queue, node);
}

bool process_tree_walk(const GArray *roots, enum tree_reach reach, tree_visitor *visit, void *context)
{
    assert_may_block();
    g_autoptr(GArray) queue = g_array_new(FALSE, FALSE, sizeof(struct tree_node));
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < roots->len; i++)
        enqueue(queue, seen, (struct tree_node){g_array_index(roots, pid_t, i), 0});
    g_autoptr(GArray) orphans = reach == TREE_CHILDREN_AND_ORPHANS ? list_orphans() : NULL;
    for (guint i = 0; i < queue->len; i++) {
        struct tree_node node = g_array_index(queue, struct tree_node, i);
        scoped(process) process = process_open(node.pid, NULL);
        enum tree_step step = visit(context, node, process);
        if (step == TREE_STOP)
            return false;
        if (!process || step == TREE_SKIP_CHILDREN || reach == TREE_ROOTS_ONLY)
            continue;
        g_autoptr(GArray) children = list_children(process, orphans);
        for (guint j = 0; j < children->len; j++)
            enqueue(queue, seen, (struct tree_node){g_array_index(children, pid_t, j), node.pid});
    }
    return true;
}

static enum tree_step append_node(void *nodes, struct tree_node node,
                                  const struct process *process G_GNUC_UNUSED)
{
    g_array_append_val(nodes, node);
    return TREE_DESCEND;
}

GArray *process_tree_list(const GArray *roots, bool with_descendants)
{
    GArray *nodes = g_array_new(FALSE, FALSE, sizeof(struct tree_node));
    process_tree_walk(roots, with_descendants ? TREE_CHILDREN_AND_ORPHANS : TREE_ROOTS_ONLY, append_node,
                      nodes);
    return nodes;
}
