#include "scan/conventions.h"

#include <string.h>

/* The attributes that identify a library's object are among the first that it sets. */
#define EARLY_ENTRIES 64
/* Indices for scan_field(). */
#define DEQUE_MAXLEN 6
#define INT_DIGITS 1
/* In an lru_cache wrapper, `maxsize` is this many words after the pointer to the cache's dict. */
#define LRU_MAXSIZE_WORDS 3
#define BOUND_MAX (1ULL << 40)

static bool has_entry(struct scan_context *scan, const struct entries *namespace, const char *name)
{
    return entries_find(&scan->python, namespace, name, EARLY_ENTRIES) != 0;
}

/* IPython keeps each cell's input and result in In and Out, and again under names such as _7 and _i7. */
static bool is_ipython_alias(const char *name)
{
    static const char *const names[] = {"_",   "__",  "___",  "_i",   "_ii",         "_iii",
                                        "_ih", "_oh", "exit", "quit", "get_ipython", NULL};
    const char *number = name + 1 + (name[1] == 'i');
    return (*name == '_' && *number && !number[strspn(number, "0123456789")]) || g_strv_contains(names, name);
}

unsigned flags_of_attribute(struct scan_context *scan, const struct entries *namespace, const char *name)
{
    static const char *const member_tables[] = {"_modules", "_parameters", "_buffers", NULL};
    static const char *const optimizer_tables[] = {"param_groups", "state", NULL};
    if (!strchr("_psegq", *name))
        return 0;
    /* A torch.nn.Module keeps its layers and weights in dicts, and offers them as attributes. */
    if (g_strv_contains(member_tables, name))
        return has_entry(scan, namespace, "_forward_hooks") ? REFERENCE_NAMESPACE | REFERENCE_HAS_MEMBERS : 0;
    /* An optimizer has a shorter path to the weights than the model that they belong to. */
    if (g_strv_contains(optimizer_tables, name))
        return has_entry(scan, namespace, "defaults") && has_entry(scan, namespace, "param_groups")
                   ? REFERENCE_IS_SECONDARY
                   : 0;
    return is_ipython_alias(name) && has_entry(scan, namespace, "_oh") ? REFERENCE_IS_SECONDARY : 0;
}

bool is_table_type(const char *type_name)
{
    return g_str_equal(type_name, "DataFrame") || g_str_equal(type_name, "Series") ||
           g_str_equal(type_name, "pyarrow.lib.Table") || g_str_equal(type_name, "pyarrow.lib.ChunkedArray");
}

static uint64_t maxsize_of_lru_cache(struct scan_context *scan, struct instance cache, uint64_t dict)
{
    for (uint64_t offset = scan->header_bytes; offset < cache.type->shape_bytes; offset += WORD) {
        if (scan_word(scan, cache.address + offset) == dict)
            return scan_word(scan, cache.address + offset + LRU_MAXSIZE_WORDS * WORD);
    }
    return 0;
}

/* Returns the `maxsize` of a queue.Queue or the `_maxsize` of an asyncio.Queue, if it is under 2^30. */
static uint64_t maxsize_of_queue(struct scan_context *scan, uint64_t queue, const char *name)
{
    struct entries attributes = instance_entries(&scan->python, queue);
    uint64_t number =
        entries_find(&scan->python, &attributes, *name == '_' ? "_maxsize" : "maxsize", EARLY_ENTRIES);
    /* A positive int of one digit has an ob_size of 1, or from 3.12 an lv_tag of 8 and perhaps the flag 4. */
    uint64_t size = has_shape(scan, number, SHAPE_INT) ? scan_field(scan, number, 0) : 0;
    bool has_one_digit = scan->layout->minor >= 12 ? (size & ~4ULL) == 8 : size == 1;
    return has_one_digit ? (uint32_t)scan_field(scan, number, INT_DIGITS) : 0;
}

uint64_t bound_of_container(struct scan_context *scan, uint64_t container, uint64_t owner, const char *name)
{
    struct instance above = {owner, .type = type_if_object(scan, owner)};
    /* A deque or a cache without a bound has -1 there. */
    uint64_t bound = has_shape(scan, container, SHAPE_DEQUE) ? scan_field(scan, container, DEQUE_MAXLEN) : 0;
    if (above.type && above.type->shape == SHAPE_LRU_CACHE)
        bound = maxsize_of_lru_cache(scan, above, container);
    else if (above.type && name && (g_str_equal(name, "queue") || g_str_equal(name, "_queue")) &&
             g_str_has_suffix(above.type->name, "Queue") && (!bound || bound >= BOUND_MAX))
        bound = maxsize_of_queue(scan, owner, name);
    return bound < BOUND_MAX ? bound : 0;
}
