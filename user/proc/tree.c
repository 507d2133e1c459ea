#include "proc/tree.h"

#include <fcntl.h>

/* A fork bomb must not make the list endless. */
#define NODES_MAX 65536

static struct lineage lineage_of(pid_t pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d", pid);
    scoped(process) process = process_gone(pid);
    process->directory_fd = open(path, O_PATH | O_CLOEXEC);
    return process_lineage(process);
}

struct orphan {
    pid_t pid;
    struct lineage lineage;
};

/* A fork has its stack where its ancestors have theirs, which is a random place for each exec. */
GArray *process_tree_orphans(void)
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

GArray *process_offspring(const struct process *process, const GArray *orphans)
{
    GArray *pids = process_children(process);
    struct lineage own = process_lineage(process);
    /* Only the process that ran the exec can be sure that all such forks descend from it. */
    for (guint i = 0; orphans && !own.is_fork && i < orphans->len; i++) {
        const struct orphan *orphan = &g_array_index(orphans, struct orphan, i);
        if (orphan->lineage.stack_start == own.stack_start && orphan->lineage.code_start == own.code_start &&
            orphan->lineage.start_ticks >= own.start_ticks)
            g_array_append_val(pids, orphan->pid);
    }
    return pids;
}

/* One that is both named and a descendant of another is listed once, as the descendant. */
static void add_node(GArray *nodes, GHashTable *indexes, struct tree_node node)
{
    gpointer index;
    if (g_hash_table_lookup_extended(indexes, GINT_TO_POINTER(node.pid), NULL, &index)) {
        struct tree_node *known = &g_array_index(nodes, struct tree_node, GPOINTER_TO_UINT(index));
        known->parent = known->parent ? known->parent : node.parent;
    } else if (node.pid != getpid() && nodes->len < NODES_MAX) {
        g_hash_table_insert(indexes, GINT_TO_POINTER(node.pid), GUINT_TO_POINTER(nodes->len));
        g_array_append_val(nodes, node);
    }
}

GArray *process_tree_list(const GArray *pids, bool with_descendants)
{
    GArray *nodes = g_array_new(FALSE, FALSE, sizeof(struct tree_node));
    g_autoptr(GHashTable) indexes = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < pids->len; i++)
        add_node(nodes, indexes, (struct tree_node){g_array_index(pids, pid_t, i), 0});
    g_autoptr(GArray) orphans = with_descendants ? process_tree_orphans() : NULL;
    for (guint i = 0; with_descendants && i < nodes->len; i++) {
        scoped(process) process = process_open(g_array_index(nodes, struct tree_node, i).pid, NULL);
        g_autoptr(GArray) offspring = process ? process_offspring(process, orphans) : NULL;
        for (guint j = 0; offspring && j < offspring->len; j++)
            add_node(nodes, indexes, (struct tree_node){g_array_index(offspring, pid_t, j), process->pid});
    }
    return nodes;
}
