#include "leaks/descriptor_holders.h"

/* The scan is older than the list of descriptors, but it must have found this share of them. */
#define FOUND_SHARE_MIN 0.1

/* Sets the weight at and below each path. Returns the total, or 0 if too little was found. */
static double weigh_paths(const struct resource *resource, const struct process_sizes *sizes, double *weights)
{
    g_autoptr(GHashTable) paths = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < sizes->descriptors->len; i++) {
        const struct path_descriptor *found = &g_array_index(sizes->descriptors, struct path_descriptor, i);
        if (!g_hash_table_contains(paths, GUINT_TO_POINTER(found->fd)))
            g_hash_table_insert(paths, GUINT_TO_POINTER(found->fd), (gpointer)found);
    }
    double all = 0, total = 0;
    for (guint i = 0; i < resource->descriptors->len; i++) {
        struct weighted_descriptor descriptor =
            g_array_index(resource->descriptors, struct weighted_descriptor, i);
        const struct path_descriptor *found = g_hash_table_lookup(paths, GUINT_TO_POINTER(descriptor.fd));
        all += descriptor.weight;
        total += found ? descriptor.weight : 0;
        if (found)
            weights[found->path] += descriptor.weight;
    }
    for (guint i = sizes->paths->len; i-- > 0;) {
        if (process_sizes_path(sizes, i)->parent != NO_PARENT)
            weights[process_sizes_path(sizes, i)->parent] += weights[i];
    }
    return total >= FOUND_SHARE_MIN * all ? total : 0;
}

static const struct candidate *candidate_at(const GArray *candidates, const struct process_sizes *sizes,
                                            uint64_t id)
{
    for (guint i = 0; i < candidates->len; i++) {
        const struct candidate *candidate = &g_array_index(candidates, struct candidate, i);
        if (candidate->sizes->pid == sizes->pid && candidate->id == id)
            return candidate;
    }
    return NULL;
}

/* The paths that have over half of the weight form one chain, and a deeper one has a higher index. */
char *holder_of_descriptors(const struct resource *resource, const GPtrArray *all_sizes,
                            const GArray *candidates)
{
    const char *deepest = NULL;
    for (guint i = 0; i < all_sizes->len; i++) {
        const struct process_sizes *sizes = all_sizes->pdata[i];
        if (sizes->pid != resource->pid)
            continue;
        g_autofree double *weights = g_new0(double, sizes->paths->len + 1);
        double total = weigh_paths(resource, sizes, weights);
        for (guint path = sizes->paths->len; total && path-- > 0;) {
            const struct path_size *size = process_sizes_path(sizes, path);
            if (weights[path] <= total / 2 || size->hold != HOLD_REFERENCE || !size->type)
                continue;
            const struct candidate *candidate = candidate_at(candidates, sizes, size->id);
            if (candidate)
                return g_strdup(candidate->point.expression);
            deepest = deepest ? deepest : size->expression;
        }
    }
    const char *items = deepest ? g_strrstr(deepest, "[*]") : NULL;
    return items ? g_strndup(deepest, items - deepest) : g_strdup(deepest);
}
