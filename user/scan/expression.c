#include "scan/expression.h"

#include <assert.h>

#include "scan/containers.h"
#include "scan/conventions.h"
#include "scan/frames.h"
#include "scan/tensors.h"

/* A path is not followed through a container that is longer than this, nor past this many objects. */
#define FOLLOWED_LENGTH_MAX 256
#define FOLLOWED_OBJECTS_MAX 512
#define CONTAINERS_MAX 32
#define ANY_ITEM "[*]"
/* Indices for scan_field(), and the bits of a str's state that say whether it is interned. */
#define STR_STATE 2
#define STR_INTERNED_BITS 3

/* The steps of a path, from its root on. */
struct chain {
    uint32_t paths[PATH_DEPTH_MAX + 1];
    unsigned last;
};

static struct chain chain_of(const struct path_tree *paths, uint32_t path)
{
    struct chain chain = {.last = path_tree_step(paths, path)->depth};
    for (; path; path = path_tree_step(paths, path)->parent)
        chain.paths[path_tree_step(paths, path)->depth] = path;
    return chain;
}

static void append_name(GString *text, const char *name)
{
    if (g_ascii_isdigit(*name))
        g_string_append_printf(text, "[%s]", name);
    else
        g_string_append(g_string_append(text, text->len ? "." : ""), name);
}

/* `subscripts` has an element for each step, which is NULL where the item is not known. */
static const char *format(struct walk *walk, const struct chain *chain, const char *const *subscripts,
                          GStringChunk *texts)
{
    const struct root *root = path_tree_root_of(walk->paths, chain->paths[0]);
    g_autoptr(GString) text = g_string_new(root->expression ? root->expression
                                           : root->is_main  ? ""
                                                            : root->prefix);
    for (unsigned i = 1; i <= chain->last; i++) {
        const struct step *step = path_tree_step(walk->paths, chain->paths[i]),
                          *before = path_tree_step(walk->paths, step->parent);
        if (before->kind == STEP_TYPE && is_table_type(before->label))
            break;
        if (step->kind == STEP_NAME || step->kind == STEP_MEMBER) {
            if (!g_str_equal(before->label, "functools._lru_cache_wrapper"))
                append_name(text, step->label);
        } else if (step->kind == STEP_TYPE && !text->len) {
            g_string_printf(text, "%s %s", root->label, step->label);
        } else if (step->kind == STEP_TYPE && before->kind != STEP_NAME && before->kind != STEP_MEMBER &&
                   (walk_contents(walk, step->parent)->length || g_str_equal(before->label, "tuple"))) {
            g_string_append(text, subscripts[i] ? subscripts[i] : ANY_ITEM);
        }
    }
    return g_string_chunk_insert_const(texts, text->len ? text->str : root->label);
}

const char *expression_of(struct walk *walk, uint32_t path, GStringChunk *texts)
{
    struct chain chain = chain_of(walk->paths, path);
    return format(walk, &chain, (const char * [PATH_DEPTH_MAX + 1]){NULL}, texts);
}

/* An object that has been reached along the chain. */
struct reached {
    struct instance instance;
    unsigned depth;        /* of the last step that it matches */
    guint referrer;        /* its index among the reached objects; the first refers to itself */
    const char *subscript; /* by which its referrer has it, or NULL */
    struct slot slot;
};

struct search {
    struct visitor visitor;
    const struct path_tree *paths;
    struct chain chain;
    GArray *reached;
    guint current;
};

static_assert(offsetof(struct search, visitor) == 0, "on_reference() casts the visitor");

/*
 * A dict's key is data, which must not be shown. The exception is an interned identifier, which is how a
 * literal in the source code is stored.
 */
static const char *subscript_of(struct visitor *visitor, struct instance container, uint64_t item)
{
    struct scan_context *scan = visitor->scan;
    const char *key = visitor->key ? identifier_of(scan, visitor->key) : NULL;
    if (key && scan_field(scan, visitor->key, STR_STATE) & STR_INTERNED_BITS)
        return scan_intern(scan, "[\"%s\"]", key);
    enum shape shape = container.type ? container.type->shape : SHAPE_PLAIN;
    if (shape != SHAPE_LIST && shape != SHAPE_TUPLE)
        return NULL;
    uint64_t items = shape == SHAPE_LIST ? scan_field(scan, container.address, LIST_ITEMS)
                                         : container.address + container.type->shape_bytes;
    for (unsigned i = 0; i < MIN(scan_field(scan, container.address, 0), FOLLOWED_LENGTH_MAX); i++) {
        if (scan_word(scan, items + i * WORD) == item)
            return scan_intern(scan, "[%u]", i);
    }
    return NULL;
}

/* Moves `depth` on to the chain's next step, if that has this label. */
static bool advance(const struct search *search, unsigned *depth, const char *label)
{
    bool matches = *depth < search->chain.last &&
                   g_str_equal(path_tree_step(search->paths, search->chain.paths[*depth + 1])->label, label);
    *depth += matches;
    return matches;
}

static void on_reference(struct visitor *visitor, uint64_t object, const char *name, unsigned flags)
{
    struct search *search = (struct search *)visitor;
    struct reached referrer = g_array_index(search->reached, struct reached, search->current);
    struct reached next = {{object, .has_names = flags & REFERENCE_HAS_NAMES},
                           referrer.depth,
                           search->current,
                           .slot = visitor->slot};
    const char *label = flags & REFERENCE_IS_GUESSED ? "[guessed]" : name;
    if (search->reached->len >= FOLLOWED_OBJECTS_MAX ||
        (label ? !advance(search, &next.depth, label) : flags & REFERENCE_IS_SECONDARY))
        return;
    next.instance.type = type_if_object(visitor->scan, object);
    if (!next.instance.type)
        return;
    if (!(flags & REFERENCE_IS_INNER) && next.instance.type->shape != SHAPE_CELL &&
        !advance(search, &next.depth, instance_label(visitor->scan, next.instance)))
        return;
    next.subscript = label ? NULL : subscript_of(visitor, referrer.instance, object);
    g_array_append_val(search->reached, next);
}

/* Reaches the objects of the chain from the last object above it that has a plain name, or from its root. */
static void follow(struct search *search, struct walk *walk)
{
    struct scan_context *scan = walk->scan;
    unsigned start = search->chain.last - 1;
    for (; start; start--) {
        const struct step *step = path_tree_step(walk->paths, search->chain.paths[start]);
        if (step->kind == STEP_TYPE && step->is_variable &&
            walk_contents(walk, search->chain.paths[start])->count == 1)
            break;
    }
    bool is_frame = !start && path_tree_root_of(walk->paths, search->chain.paths[0])->is_thread;
    uint64_t first = walk_contents(walk, search->chain.paths[start + is_frame])->first;
    struct instance instance = {first, is_frame ? NULL : type_of(scan, first), .has_names = !start};
    g_array_append_vals(search->reached, &(struct reached){instance, .depth = start + is_frame}, 1);
    if (is_frame)
        traverse_frame(&search->visitor, first, true);
    for (; search->current < search->reached->len && scan_should_continue(scan); search->current++) {
        struct reached next = g_array_index(search->reached, struct reached, search->current);
        uint64_t length_address = next.instance.type ? length_address_of(scan, next.instance) : 0;
        if (next.instance.type && next.depth < search->chain.last &&
            (next.instance.has_names || scan_word(scan, length_address) <= FOLLOWED_LENGTH_MAX))
            traverse_instance(&search->visitor, next.instance);
    }
}

static void add_container(struct walk *walk, struct path_size *size, struct instance instance,
                          const char *expression)
{
    struct scan_context *scan = walk->scan;
    uint64_t address = instance.type ? length_address_of(scan, instance) : 0;
    if (!address || size->containers->len == CONTAINERS_MAX)
        return;
    struct container container = {
        expression,
        {address, instance.address + scan->header_bytes - WORD, instance.type->address, WORD_IS_LENGTH},
        (int64_t)MIN(scan_word(scan, address), USER_ADDRESS_END)};
    g_array_append_val(size->containers, container);
}

static const char *expression_of_reached(struct walk *walk, const struct search *search, guint index,
                                         GStringChunk *texts)
{
    const char *subscripts[PATH_DEPTH_MAX + 1] = {NULL};
    while (index) {
        const struct reached *reached = &g_array_index(search->reached, struct reached, index);
        subscripts[reached->depth] = reached->subscript ? reached->subscript : subscripts[reached->depth];
        index = reached->referrer;
    }
    return format(walk, &search->chain, subscripts, texts);
}

/* `total += loss` changes the tensor in place. Each time, the tensor gets a new grad_fn. */
static struct watched_word graph_word_of(struct scan_context *scan, const struct reached *found)
{
    uint64_t object = found->instance.address;
    uint64_t field =
        found->instance.type->shape == SHAPE_TENSOR ? tensor_of_object(scan, object).graph_field : 0;
    uint64_t guard = found->slot.address ? found->slot.address : object + scan->header_bytes - WORD;
    return (struct watched_word){field, guard, scan_word(scan, guard), WORD_IS_VARIABLE};
}

void expression_resolve(struct walk *walk, uint32_t path, struct path_size *size, GStringChunk *texts)
{
    struct scan_context *scan = walk->scan;
    g_autoptr(GArray) reached = g_array_new(FALSE, FALSE, sizeof(struct reached));
    struct search search = {{scan, on_reference, ignore_memory, .buffer = ignore_buffer},
                            walk->paths,
                            chain_of(walk->paths, path),
                            .reached = reached};
    size->is_resolved = true;
    size->containers = g_array_new(FALSE, FALSE, sizeof(struct container));
    uint64_t count_address = path_tree_root_of(walk->paths, path)->count_address;
    if (search.chain.last) {
        follow(&search, walk);
    } else if (count_address) {
        struct watched_word word = {count_address, .meaning = WORD_IS_SHORT_LENGTH};
        g_array_append_vals(size->containers, &(struct container){size->expression, word, size->length}, 1);
    }
    bool has_longest = !size->longest;
    for (guint i = 1; i < reached->len; i++) {
        const struct reached *found = &g_array_index(reached, struct reached, i);
        if (found->depth < search.chain.last)
            continue;
        const char *expression = expression_of_reached(walk, &search, i, texts);
        add_container(walk, size, found->instance, expression);
        has_longest |= found->instance.address == size->longest && size->containers->len < CONTAINERS_MAX;
        if (size->count == 1 && !size->variable.address) {
            size->expression = expression;
            size->variable = (struct watched_word){found->slot.address, found->slot.guard_address,
                                                   found->slot.guard_value, WORD_IS_VARIABLE};
            size->graph = graph_word_of(scan, found);
        }
    }
    if (has_longest)
        return;
    g_array_set_size(size->containers, MIN(size->containers->len, CONTAINERS_MAX - 1));
    add_container(walk, size, (struct instance){size->longest, .type = type_of(scan, size->longest)},
                  size->expression);
}
