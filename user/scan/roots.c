#include "scan/roots.h"

#include "page_sampler.h"
#include "python/dicts.h"
#include "python/objects.h"
#include "python/paths.h"
#include "scan/frames.h"
#include "elf/data_segments.h"

#define INTERPRETERS_MAX 1024
#define THREADS_MAX 65536
#define FRAMES_MAX (1 << 20)
/* sys.modules is this near the start of PyInterpreterState, at a place that patch releases move. */
#define MODULES_OFFSET_MAX (12 << 10)
#define EARLY_ENTRIES 64
#define GLOBALS_MAX (1 << 20)

struct running_frame {
    uint64_t address;
    uint32_t route;
    bool is_users;
};

struct area {
    struct range range;
    uint32_t route;
};

struct known_interpreter {
    uint64_t address, modules;
};

struct roots {
    struct walk *walk;
    struct heap *heap;
    GArray *globals[2], *definitions[2]; /* reserved objects: the libraries', and the user's */
    GArray *frames;                      /* of struct running_frame, each thread's outermost first */
    GArray *areas;                       /* their threads' states */
    GArray *interpreters;
    uint32_t interpreter_route;
};

static struct entries entries_if_dict(struct heap *heap, uint64_t dict)
{
    return has_shape(heap, dict, SHAPE_DICT) ? dict_entries(&heap->python, dict) : (struct entries){0};
}

static uint64_t item_of(struct heap *heap, uint64_t dict, const char *key, uint64_t limit)
{
    struct entries entries = entries_if_dict(heap, dict);
    return entries_find(&heap->python, &entries, key, limit);
}

static char *text_if_str(struct heap *heap, uint64_t str)
{
    return has_shape(heap, str, SHAPE_STR) ? read_str(&heap->python, (struct object){.address = str}) : NULL;
}

/* 0 if it is no module. */
static uint64_t globals_of(struct heap *heap, uint64_t module)
{
    return has_shape(heap, module, SHAPE_MODULE) ? heap_field(heap, module, 0) : 0;
}

static uint64_t find_modules(struct heap *heap, uint64_t interpreter)
{
    for (uint64_t offset = 0; offset < MODULES_OFFSET_MAX; offset += WORD) {
        uint64_t word = heap_word(heap, interpreter + offset);
        if (globals_of(heap, item_of(heap, word, "sys", EARLY_ENTRIES)) &&
            globals_of(heap, item_of(heap, word, "builtins", EARLY_ENTRIES)))
            return word;
    }
    return 0;
}

static void reserve(struct roots *roots, GArray *list, uint64_t object, uint32_t route, unsigned traits)
{
    if (!heap_is_static(roots->heap, object) && walk_reserve(roots->walk, object, route, traits))
        g_array_append_val(list, object);
}

static bool is_defined_in(struct heap *heap, uint64_t object, uint64_t globals, const char *module_name)
{
    if (has_shape(heap, object, SHAPE_FUNCTION))
        return heap_word(heap, object + heap->layout->function_globals) == globals;
    if (!has_shape(heap, object, SHAPE_TYPE))
        return false;
    g_autofree char *home = text_if_str(
        heap, item_of(heap, heap_word(heap, object + heap->layout->type_dict), "__module__", EARLY_ENTRIES));
    return g_strcmp0(home, module_name) == 0;
}

/* A class or function belongs to the module that defines it, and not to one that imports it. */
static void reserve_definitions(struct roots *roots, uint64_t globals, const char *module_name,
                                uint32_t route)
{
    struct heap *heap = roots->heap;
    struct routes *routes = roots->walk->routes;
    struct entries entries = entries_if_dict(heap, globals);
    for (uint64_t i = 0; i < MIN(entries.count, GLOBALS_MAX) && heap_goes_on(heap); i++) {
        uint64_t value = entry_value(&heap->python, &entries, i);
        const char *name = is_defined_in(heap, value, globals, module_name)
                               ? name_in(heap, entry_key(&heap->python, &entries, i))
                               : NULL;
        if (name)
            reserve(roots, roots->definitions[routes_step(routes, route)->is_users], value,
                    routes_extend(routes, route, STEP_NAME, name), 0);
    }
}

/* The program itself goes by the name of its file. */
static const char *shown_name(struct heap *heap, const char *name, const char *path)
{
    g_autofree char *file = g_path_get_basename(path ? path : "");
    if (!g_pattern_match_simple("__*main__", name) || !g_str_has_suffix(file, ".py"))
        return heap_text(heap, "%s", name);
    return heap_text(heap, "%.*s", (int)(strlen(file) - strlen(".py")), file);
}

static void reserve_module(struct roots *roots, uint64_t module, uint64_t key)
{
    struct heap *heap = roots->heap;
    uint64_t globals = globals_of(heap, module);
    if (!has_shape(heap, globals, SHAPE_DICT) || walk_find(roots->walk, globals))
        return;
    g_autofree char *name = text_if_str(heap, item_of(heap, globals, "__name__", EARLY_ENTRIES));
    g_autofree char *path = text_if_str(heap, item_of(heap, globals, "__file__", EARLY_ENTRIES));
    name = name ? name : text_if_str(heap, key);
    if (!name)
        return;
    bool in_library = !g_str_equal(name, "__main__");
    if (path)
        g_free(shorten_path(heap->source_roots, path, &in_library));
    const char *shown = shown_name(heap, name, path);
    uint32_t route =
        routes_root(roots->walk->routes,
                    (struct root){heap_text(heap, "[module %s]", shown), .prefix = shown}, !in_library);
    reserve(roots, roots->globals[!in_library], globals, route, REFERENCE_NAMESPACE);
    reserve(roots, roots->globals[!in_library], module, route, REFERENCE_IS_INNER);
    reserve_definitions(roots, globals, name, route);
}

static void reserve_modules(struct roots *roots, uint64_t modules)
{
    struct heap *heap = roots->heap;
    struct entries entries = entries_if_dict(heap, modules);
    for (uint64_t i = 0; i < MIN(entries.count, GLOBALS_MAX) && heap_goes_on(heap); i++)
        reserve_module(roots, entry_value(&heap->python, &entries, i), entry_key(&heap->python, &entries, i));
    reserve(roots, roots->globals[false], modules, roots->interpreter_route, REFERENCE_IS_INNER);
}

/* An int's digits have 30 bits each, and follow one word. */
static uint64_t low_bits_of_int(struct heap *heap, uint64_t number)
{
    uint64_t digits = heap_field(heap, number, 1);
    return (uint32_t)digits | digits >> 32 << 30;
}

/* threading._active maps each thread's id to its Thread. */
static GHashTable *thread_names(struct heap *heap, uint64_t modules)
{
    GHashTable *names = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    uint64_t threading = globals_of(heap, item_of(heap, modules, "threading", GLOBALS_MAX));
    struct entries active = entries_if_dict(heap, item_of(heap, threading, "_active", GLOBALS_MAX));
    for (uint64_t i = 0; i < MIN(active.count, THREADS_MAX); i++) {
        struct entries attributes = instance_entries(&heap->python, entry_value(&heap->python, &active, i));
        g_hash_table_insert(
            names, GSIZE_TO_POINTER(low_bits_of_int(heap, entry_key(&heap->python, &active, i))),
            text_if_str(heap, entries_find(&heap->python, &attributes, "_name", EARLY_ENTRIES)));
    }
    return names;
}

static void list_frames(struct roots *roots, uint64_t thread, uint32_t route)
{
    struct heap *heap = roots->heap;
    const struct frame_layout *layout = &heap->layout->frames;
    g_autoptr(GArray) frames = g_array_new(FALSE, FALSE, sizeof(struct running_frame));
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    reader_refresh(heap->python.reader);
    uint64_t frame = heap_word(heap, thread + layout->thread_frame);
    frame = layout->cframe_frame == NO_FIELD ? frame : heap_word(heap, frame + layout->cframe_frame);
    for (; frame && g_hash_table_size(seen) < FRAMES_MAX && g_hash_table_add(seen, GSIZE_TO_POINTER(frame));
         frame = heap_word(heap, frame + layout->frame_caller)) {
        const struct code *code = code_of_frame(heap, frame);
        if (!code)
            continue;
        struct running_frame running = {
            frame, routes_extend(roots->walk->routes, route, STEP_NAME, heap_text(heap, "%s()", code->name)),
            !code->in_library};
        routes_step(roots->walk->routes, running.route)->is_users |= running.is_users;
        g_array_append_val(frames, running);
    }
    for (guint i = frames->len; i > 0; i--)
        g_array_append_val(roots->frames, g_array_index(frames, struct running_frame, i - 1));
}

/* The list has the newest first, and the eldest should have what threads share. */
static void list_threads(struct roots *roots, uint64_t interpreter, uint64_t modules)
{
    struct heap *heap = roots->heap;
    const struct frame_layout *layout = &heap->layout->frames;
    g_autoptr(GHashTable) names = thread_names(heap, modules);
    g_autoptr(GArray) threads = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    for (uint64_t thread = heap_word(heap, interpreter + layout->interpreter_threads);
         threads->len < THREADS_MAX && heap_word(heap, thread + layout->thread_interpreter) == interpreter;
         thread = heap_word(heap, thread + layout->thread_next))
        g_array_append_val(threads, thread);
    for (guint i = threads->len; i > 0 && heap_goes_on(heap); i--) {
        uint64_t thread = g_array_index(threads, uint64_t, i - 1);
        const char *name =
            g_hash_table_lookup(names, GSIZE_TO_POINTER(heap_word(heap, thread + layout->thread_id)));
        struct root root = {heap_text(heap, "[thread%s%s]", name ? " " : "", name ? name : ""),
                            .is_thread = true};
        uint32_t route = routes_root(roots->walk->routes, root, false);
        list_frames(roots, thread, route);
        g_array_append_vals(roots->areas,
                            &(struct area){{thread, thread + heap->layout->thread_bytes}, route}, 1);
    }
}

struct roots *roots_find(struct walk *walk)
{
    struct heap *heap = walk->heap;
    const struct frame_layout *layout = &heap->layout->frames;
    scoped(roots) roots = g_new(struct roots, 1);
    *roots = (struct roots){walk, heap, .frames = g_array_new(FALSE, FALSE, sizeof(struct running_frame)),
                            .areas = g_array_new(FALSE, FALSE, sizeof(struct area)),
                            .interpreters = g_array_new(FALSE, FALSE, sizeof(struct known_interpreter))};
    for (int is_users = false; is_users <= true; is_users++) {
        roots->globals[is_users] = g_array_new(FALSE, FALSE, sizeof(uint64_t));
        roots->definitions[is_users] = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    }
    roots->interpreter_route = routes_root(walk->routes, (struct root){.label = "[interpreter]"}, false);
    uint64_t interpreter = heap_word(heap, heap->python.runtime + layout->runtime_interpreters);
    for (int count = 0; interpreter && count < INTERPRETERS_MAX && heap_goes_on(heap); count++) {
        uint64_t modules = find_modules(heap, interpreter);
        if (modules) {
            reserve_modules(roots, modules);
            g_array_append_vals(roots->interpreters, &(struct known_interpreter){interpreter, modules}, 1);
        }
        interpreter = heap_word(heap, interpreter + layout->interpreter_next);
    }
    return roots->interpreters->len ? g_steal_pointer(&roots) : NULL;
}

void roots_free(struct roots *roots)
{
    if (!roots)
        return;
    for (int is_users = false; is_users <= true; is_users++) {
        g_array_unref(roots->definitions[is_users]);
        g_array_unref(roots->globals[is_users]);
    }
    g_array_unref(roots->areas);
    g_array_unref(roots->frames);
    g_array_unref(roots->interpreters);
    g_free(roots);
}

static void release_all(struct walk *walk, const GArray *objects)
{
    for (guint i = 0; i < objects->len; i++)
        walk_release(walk, g_array_index(objects, uint64_t, i));
}

static void walk_modules(struct roots *roots, bool is_users)
{
    release_all(roots->walk, roots->globals[is_users]);
    release_all(roots->walk, roots->definitions[is_users]);
    walk_drain(roots->walk);
}

/* Frames do not last, so they are listed anew, and all are read before any of their objects. */
static void walk_frames(struct roots *roots, bool is_users)
{
    struct walk *walk = roots->walk;
    g_array_set_size(roots->frames, 0);
    g_array_set_size(roots->areas, 0);
    for (guint i = 0; i < roots->interpreters->len; i++) {
        const struct known_interpreter *known =
            &g_array_index(roots->interpreters, struct known_interpreter, i);
        list_threads(roots, known->address, known->modules);
    }
    for (guint i = 0; i < roots->frames->len; i++) {
        const struct running_frame *frame = &g_array_index(roots->frames, struct running_frame, i);
        uint64_t owner = owner_of_frame(roots->heap, frame->address);
        const struct node *node = owner ? walk_find(walk, owner) : NULL;
        if (frame->is_users != is_users || (node && node->state == NODE_CLAIMED))
            continue;
        if (owner)
            visit_word(walk_from(walk, frame->route), owner, NULL, REFERENCE_IS_INNER);
        else
            explore_frame(walk_from(walk, frame->route), frame->address, true);
    }
    walk_drain(walk);
}

void roots_walk_named(struct roots *roots)
{
    walk_modules(roots, true);
    walk_frames(roots, true);
    walk_modules(roots, false);
    walk_frames(roots, false);
    walk_drain_all(roots->walk);
}

static void guess_from(struct walk *walk, struct area area)
{
    struct heap *heap = walk->heap;
    struct reader *reader = heap->python.reader;
    struct visitor *visitor = walk_from(walk, area.route);
    area.range.end = MIN(area.range.end, USER_ADDRESS_END);
    for (uint64_t at = (area.range.start + WORD - 1) & -WORD; at < area.range.end && heap_goes_on(heap);
         at += WORD) {
        if (at % PAGE_BYTES == 0)
            at = reader_next_resident(reader, (struct range){at, area.range.end});
        uint64_t word = at < area.range.end ? untagged(heap_word(heap, at)) : 0;
        enum memory_sort sort = word ? reader_sort_of(reader, word) : MEMORY_UNMAPPED;
        if (sort != MEMORY_ANONYMOUS && sort != MEMORY_BREAK)
            continue;
        const struct node *node = walk_find(walk, word);
        if (!node || (node->state == NODE_STRAY && node->parent))
            visit_word(visitor, word, NULL, REFERENCE_GUESS);
    }
}

void roots_walk_guessed(struct roots *roots)
{
    struct walk *walk = roots->walk;
    struct heap *heap = roots->heap;
    for (guint i = 0; i < roots->frames->len; i++) {
        const struct running_frame *frame = &g_array_index(roots->frames, struct running_frame, i);
        guess_from(walk, (struct area){stack_of_frame(heap, frame->address), frame->route});
    }
    for (guint i = 0; i < roots->areas->len; i++)
        guess_from(walk, g_array_index(roots->areas, struct area, i));
    walk_drain_all(walk);
    for (guint i = 0; i < heap->libraries->len; i++) {
        const struct library *library = &g_array_index(heap->libraries, struct library, i);
        struct root root = {.label = heap_text(heap, "[library %s]", library->name)};
        if (!heap_is_static(heap, library->data.start))
            guess_from(walk, (struct area){library->data, routes_root(walk->routes, root, false)});
    }
    guess_from(walk, (struct area){heap->statics, roots->interpreter_route});
    for (guint i = 0; i < roots->interpreters->len; i++) {
        uint64_t start = g_array_index(roots->interpreters, struct known_interpreter, i).address;
        guess_from(walk,
                   (struct area){{start, start + heap->layout->interpreter_bytes}, roots->interpreter_route});
    }
    walk_drain_all(walk);
}
