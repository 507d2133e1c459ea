#include "scan/roots.h"

#include "elf/data_segments.h"
#include "page_sampler.h"
#include "python/dicts.h"
#include "python/paths.h"
#include "scan/frames.h"
#include "scan/notebook.h"
#include "scan/registries.h"

#define INTERPRETERS_MAX 1024
#define THREADS_MAX 65536
#define FRAMES_MAX (1 << 20)
/*
 * The pointer to sys.modules is within this many bytes of the start of PyInterpreterState. It is searched
 * for, because its offset changes between patch releases.
 */
#define MODULES_OFFSET_MAX (12 << 10)
/* How many entries of a dict are searched for a key that is among the first to be set, such as __name__. */
#define EARLY_ENTRIES 64
#define GLOBALS_MAX (1 << 20)
/* The atexit callbacks are within this many bytes of the start of the main interpreter, from 3.11. */
#define ATEXIT_OFFSET_MAX (512 << 10)

struct running_frame {
    uint64_t address;
    const struct scan_code *code;
    uint32_t path;
    bool is_outermost; /* it is the outermost function of the user's code in its thread */
};

/* Memory whose words may be references, and the path that their referents are charged to. */
struct area {
    struct range range;
    uint32_t path;
    enum {
        AREA_OF_FRAME, /* a value stack, whose old entries must not be taken for pointers to native memory */
        AREA_OF_C_CODE,
        AREA_OF_INTERPRETER,
    } kind;
};

struct known_interpreter {
    uint64_t address, modules;
};

struct roots {
    struct walk *walk;
    struct scan_context *scan;
    /*
     * Addresses of reserved objects. The index is is_user_code: 0 for libraries, and 1 for the user's
     * modules.
     */
    GArray *globals[2], *definitions[2];
    GArray *frames;            /* of struct running_frame; within a thread, the outermost comes first */
    GHashTable *walked_frames; /* the code of each frame whose variables have been read, by its address */
    GArray *thread_states;     /* of struct area */
    GArray *interpreters;      /* of struct known_interpreter */
    uint32_t interpreter_path; /* the root [interpreter] */
};

static uint64_t item_of(struct scan_context *scan, uint64_t dict, const char *key, uint64_t limit)
{
    struct entries entries = entries_if_dict(scan, dict);
    return entries_find(&scan->python, &entries, key, limit);
}

/* Returns a module's md_dict, or 0 if the object is not a module. */
static uint64_t globals_of(struct scan_context *scan, uint64_t module)
{
    return has_shape(scan, module, SHAPE_MODULE) ? scan_field(scan, module, 0) : 0;
}

/* Returns sys.modules, recognized as the dict that maps "sys" and "builtins" to modules, or 0. */
static uint64_t find_modules(struct scan_context *scan, uint64_t interpreter)
{
    for (uint64_t offset = 0; offset < MODULES_OFFSET_MAX; offset += WORD) {
        uint64_t word = scan_word(scan, interpreter + offset);
        if (globals_of(scan, item_of(scan, word, "sys", EARLY_ENTRIES)) &&
            globals_of(scan, item_of(scan, word, "builtins", EARLY_ENTRIES)))
            return word;
    }
    return 0;
}

static void reserve(struct roots *roots, GArray *list, uint64_t object, uint32_t path, unsigned flags)
{
    if (!scan_is_static(roots->scan, object) && walk_reserve(roots->walk, object, path, flags))
        g_array_append_val(list, object);
}

static bool is_defined_in(struct scan_context *scan, uint64_t object, uint64_t globals,
                          const char *module_name)
{
    if (has_shape(scan, object, SHAPE_FUNCTION))
        return scan_word(scan, object + scan->layout->function_globals) == globals;
    if (!has_shape(scan, object, SHAPE_TYPE))
        return false;
    g_autofree char *defining_module = text_if_str(
        scan, item_of(scan, scan_word(scan, object + scan->layout->type_dict), "__module__", EARLY_ENTRIES));
    return g_strcmp0(defining_module, module_name) == 0;
}

/*
 * Reserves the classes and functions that a module defines, so that they are not charged to a module that
 * only imports them.
 */
static void reserve_definitions(struct roots *roots, uint64_t globals, const char *module_name, uint32_t path)
{
    struct scan_context *scan = roots->scan;
    struct path_tree *paths = roots->walk->paths;
    struct entries entries = entries_if_dict(scan, globals);
    for (uint64_t i = 0; i < MIN(entries.count, GLOBALS_MAX) && scan_should_continue(scan); i++) {
        uint64_t value = entry_value(&scan->python, &entries, i);
        const char *name = is_defined_in(scan, value, globals, module_name)
                               ? identifier_of(scan, entry_key(&scan->python, &entries, i))
                               : NULL;
        if (name)
            reserve(roots, roots->definitions[path_tree_step(paths, path)->is_user_code], value,
                    path_tree_extend(paths, path, STEP_NAME, name), 0);
    }
}

/*
 * Returns a module's name for display. __main__, and multiprocessing's __mp_main__, are named after their
 * file.
 */
static const char *shown_name(struct scan_context *scan, const char *name, const char *path)
{
    g_autofree char *file = g_path_get_basename(path ? path : "");
    if (!g_pattern_match_simple("__*main__", name) || !g_str_has_suffix(file, ".py"))
        return scan_intern(scan, "%s", name);
    return scan_intern(scan, "%.*s", (int)(strlen(file) - strlen(".py")), file);
}

static void reserve_module(struct roots *roots, uint64_t module, uint64_t key)
{
    struct scan_context *scan = roots->scan;
    uint64_t globals = globals_of(scan, module);
    if (!has_shape(scan, globals, SHAPE_DICT) || walk_find(roots->walk, globals))
        return;
    g_autofree char *name = text_if_str(scan, item_of(scan, globals, "__name__", EARLY_ENTRIES));
    g_autofree char *file_path = text_if_str(scan, item_of(scan, globals, "__file__", EARLY_ENTRIES));
    name = name ? name : text_if_str(scan, key);
    if (!name)
        return;
    bool in_library = !g_str_equal(name, "__main__");
    if (file_path)
        g_free(shorten_path(scan->source_roots, file_path, &in_library));
    const char *shown = shown_name(scan, name, file_path);
    uint32_t path = path_tree_add_root(roots->walk->paths,
                                       (struct root){scan_intern(scan, "[module %s]", shown), .prefix = shown,
                                                     .is_main = g_pattern_match_simple("__*main__", name)},
                                       !in_library);
    walk_contents(roots->walk, path)->first = globals;
    reserve(roots, roots->globals[!in_library], globals, path, REFERENCE_NAMESPACE);
    reserve(roots, roots->globals[!in_library], module, path, REFERENCE_IS_INNER);
    reserve_definitions(roots, globals, name, path);
}

static void reserve_modules(struct roots *roots, uint64_t modules)
{
    struct scan_context *scan = roots->scan;
    struct entries entries = entries_if_dict(scan, modules);
    for (uint64_t i = 0; i < MIN(entries.count, GLOBALS_MAX) && scan_should_continue(scan); i++)
        reserve_module(roots, entry_value(&scan->python, &entries, i), entry_key(&scan->python, &entries, i));
    reserve(roots, roots->globals[false], modules, roots->interpreter_path, REFERENCE_IS_INNER);
}

/*
 * Returns the low 60 bits of an int. Its digits have 30 bits each, are stored in 32, and follow the word that
 * has their count.
 */
static uint64_t low_bits_of_int(struct scan_context *scan, uint64_t number)
{
    uint64_t digits = scan_field(scan, number, 1);
    return (uint32_t)digits | digits >> 32 << 30;
}

/*
 * Returns a new table of threads' names by thread id, from threading._active, which maps each id to its
 * Thread.
 */
static GHashTable *thread_names(struct scan_context *scan, uint64_t modules)
{
    GHashTable *names = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    uint64_t threading = globals_of(scan, item_of(scan, modules, "threading", GLOBALS_MAX));
    struct entries active = entries_if_dict(scan, item_of(scan, threading, "_active", GLOBALS_MAX));
    for (uint64_t i = 0; i < MIN(active.count, THREADS_MAX); i++) {
        struct entries attributes = instance_entries(&scan->python, entry_value(&scan->python, &active, i));
        g_hash_table_insert(
            names, GSIZE_TO_POINTER(low_bits_of_int(scan, entry_key(&scan->python, &active, i))),
            text_if_str(scan, entries_find(&scan->python, &attributes, "_name", EARLY_ENTRIES)));
    }
    return names;
}

/* Appends a thread's running frames to the list, outermost first. */
static void list_frames(struct roots *roots, uint64_t thread, uint32_t path)
{
    struct scan_context *scan = roots->scan;
    const struct frame_layout *layout = &scan->layout->frames;
    g_autoptr(GArray) frames = g_array_new(FALSE, FALSE, sizeof(struct running_frame));
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    mem_reader_refresh(scan->python.reader);
    uint64_t frame = scan_word(scan, thread + layout->thread_frame);
    frame = layout->cframe_frame == NO_FIELD ? frame : scan_word(scan, frame + layout->cframe_frame);
    for (; frame && g_hash_table_size(seen) < FRAMES_MAX && g_hash_table_add(seen, GSIZE_TO_POINTER(frame));
         frame = scan_word(scan, frame + layout->frame_caller)) {
        const struct scan_code *code = code_of_frame(scan, frame);
        if (!code)
            continue;
        struct running_frame running = {
            frame, code,
            path_tree_extend(roots->walk->paths, path, STEP_NAME, scan_intern(scan, "%s()", code->name)),
            .is_outermost = !code->in_library && *code->name != '<'};
        struct path_contents *contents = walk_contents(roots->walk, running.path);
        contents->first = contents->first ? contents->first : frame;
        path_tree_step(roots->walk->paths, running.path)->is_user_code |= !code->in_library;
        g_array_append_val(frames, running);
    }
    bool has_outermost = false;
    for (guint i = frames->len; i > 0; i--) {
        struct running_frame running = g_array_index(frames, struct running_frame, i - 1);
        running.is_outermost &= !has_outermost;
        has_outermost |= running.is_outermost;
        g_array_append_val(roots->frames, running);
    }
}

/*
 * Adds a root for each thread and lists its frames. CPython lists the newest thread first. The order is
 * reversed, so that the oldest thread is charged for what threads share.
 */
static void list_threads(struct roots *roots, uint64_t interpreter, uint64_t modules)
{
    struct scan_context *scan = roots->scan;
    const struct frame_layout *layout = &scan->layout->frames;
    g_autoptr(GHashTable) names = thread_names(scan, modules);
    g_autoptr(GArray) threads = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    for (uint64_t thread = scan_word(scan, interpreter + layout->interpreter_threads);
         threads->len < THREADS_MAX && scan_word(scan, thread + layout->thread_interpreter) == interpreter;
         thread = scan_word(scan, thread + layout->thread_next))
        g_array_append_val(threads, thread);
    for (guint i = threads->len; i > 0 && scan_should_continue(scan); i--) {
        uint64_t thread = g_array_index(threads, uint64_t, i - 1);
        const char *name =
            g_hash_table_lookup(names, GSIZE_TO_POINTER(scan_word(scan, thread + layout->thread_id)));
        struct root root = {scan_intern(scan, "[thread%s%s]", name ? " " : "", name ? name : ""),
                            .is_thread = true};
        uint32_t path = path_tree_add_root(roots->walk->paths, root, false);
        list_frames(roots, thread, path);
        g_array_append_vals(
            roots->thread_states,
            &(struct area){{thread, thread + scan->layout->thread_bytes}, path, AREA_OF_C_CODE}, 1);
    }
}

struct roots *roots_find(struct walk *walk)
{
    struct scan_context *scan = walk->scan;
    const struct frame_layout *layout = &scan->layout->frames;
    scoped(roots) roots = g_new(struct roots, 1);
    *roots = (struct roots){walk,
                            scan,
                            .frames = g_array_new(FALSE, FALSE, sizeof(struct running_frame)),
                            .walked_frames = g_hash_table_new(NULL, NULL),
                            .thread_states = g_array_new(FALSE, FALSE, sizeof(struct area)),
                            .interpreters = g_array_new(FALSE, FALSE, sizeof(struct known_interpreter))};
    for (int is_user_code = false; is_user_code <= true; is_user_code++) {
        roots->globals[is_user_code] = g_array_new(FALSE, FALSE, sizeof(uint64_t));
        roots->definitions[is_user_code] = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    }
    roots->interpreter_path = path_tree_add_root(walk->paths, (struct root){.label = "[interpreter]"}, false);
    uint64_t interpreter = scan_word(scan, scan->python.runtime + layout->runtime_interpreters);
    for (int count = 0; interpreter && count < INTERPRETERS_MAX && scan_should_continue(scan); count++) {
        uint64_t modules = find_modules(scan, interpreter);
        if (modules) {
            reserve_modules(roots, modules);
            g_array_append_vals(roots->interpreters, &(struct known_interpreter){interpreter, modules}, 1);
        }
        interpreter = scan_word(scan, interpreter + layout->interpreter_next);
    }
    return roots->interpreters->len ? g_steal_pointer(&roots) : NULL;
}

void roots_free(struct roots *roots)
{
    if (!roots)
        return;
    for (int is_user_code = false; is_user_code <= true; is_user_code++) {
        g_array_unref(roots->definitions[is_user_code]);
        g_array_unref(roots->globals[is_user_code]);
    }
    g_array_unref(roots->thread_states);
    g_hash_table_unref(roots->walked_frames);
    g_array_unref(roots->frames);
    g_array_unref(roots->interpreters);
    g_free(roots);
}

static void release_all(struct walk *walk, const GArray *objects)
{
    for (guint i = 0; i < objects->len; i++)
        walk_release(walk, g_array_index(objects, uint64_t, i));
}

static void release_modules(struct roots *roots, bool is_user_code)
{
    release_all(roots->walk, roots->globals[is_user_code]);
    release_all(roots->walk, roots->definitions[is_user_code]);
}

enum frame_group {
    FRAMES_OUTERMOST,
    FRAMES_OF_USER,
    FRAMES_OF_LIBRARIES,
};

/*
 * Walks from one group of running frames. Frames are short-lived, so each call lists them again, and reads
 * all their variables before it traverses any object.
 */
static void walk_frames(struct roots *roots, enum frame_group group)
{
    struct walk *walk = roots->walk;
    g_array_set_size(roots->frames, 0);
    g_array_set_size(roots->thread_states, 0);
    for (guint i = 0; i < roots->interpreters->len; i++) {
        const struct known_interpreter *known =
            &g_array_index(roots->interpreters, struct known_interpreter, i);
        list_threads(roots, known->address, known->modules);
    }
    for (guint i = 0; i < roots->frames->len; i++) {
        const struct running_frame *frame = &g_array_index(roots->frames, struct running_frame, i);
        uint64_t owner = owner_of_frame(roots->scan, frame->address);
        const struct node *node = owner ? walk_find(walk, owner) : NULL;
        bool is_in_group = group == FRAMES_OUTERMOST
                               ? frame->is_outermost
                               : frame->code->in_library == (group == FRAMES_OF_LIBRARIES);
        /* A variable that has been rebound since an earlier group would be charged for both values. */
        gpointer key = GSIZE_TO_POINTER(frame->address);
        if (!is_in_group || (node && node->state == NODE_CLAIMED) ||
            g_hash_table_lookup(roots->walked_frames, key) == frame->code)
            continue;
        g_hash_table_insert(roots->walked_frames, key, (gpointer)frame->code);
        if (owner)
            visit_word(walk_from(walk, frame->path), owner, NULL, REFERENCE_IS_INNER);
        else
            traverse_frame(walk_from(walk, frame->path), frame->address, true);
    }
    walk_drain(walk);
}

/* Returns the memory that has the array of atexit callbacks, or an empty range. */
static struct range atexit_area(struct scan_context *scan, struct known_interpreter known)
{
    const struct python_layout *layout = scan->layout;
    if (layout->minor <= 9) {
        uint64_t module = item_of(scan, known.modules, "atexit", GLOBALS_MAX);
        uint64_t state = globals_of(scan, module) ? scan_word(scan, module + layout->module_state) : 0;
        return (struct range){state, state ? state + 2 * WORD : 0};
    }
    if (layout->minor == 10)
        return (struct range){known.address, known.address + layout->interpreter_bytes};
    if (layout->minor >= 14 || !scan_is_static(scan, known.address))
        return (struct range){0};
    return (struct range){known.address, MIN(known.address + ATEXIT_OFFSET_MAX, scan->statics.end)};
}

void roots_walk_named(struct roots *roots)
{
    struct walk *walk = roots->walk;
    release_modules(roots, true);
    walk_drain(walk);
    /* A library's own objects, such as logging's manager, must not be named after a passing local variable.
     */
    release_modules(roots, false);
    walk_drain_shallow(walk);
    walk_frames(roots, FRAMES_OUTERMOST);
    walk_frames(roots, FRAMES_OF_USER);
    walk_resume(walk);
    walk_drain(walk);
    walk_frames(roots, FRAMES_OF_LIBRARIES);
    for (guint i = 0; i < roots->interpreters->len; i++)
        registries_visit_atexit_array(
            walk, atexit_area(roots->scan, g_array_index(roots->interpreters, struct known_interpreter, i)));
    walk_drain_all(walk);
}

void roots_walk_users(struct roots *roots)
{
    release_modules(roots, true);
    walk_drain(roots->walk);
    walk_frames(roots, FRAMES_OUTERMOST);
    walk_frames(roots, FRAMES_OF_USER);
}

void roots_read_cells(struct roots *roots, struct process_sizes *sizes)
{
    struct scan_context *scan = roots->scan;
    uint64_t modules = g_array_index(roots->interpreters, struct known_interpreter, 0).modules;
    notebook_read_cells(scan, globals_of(scan, item_of(scan, modules, "__main__", GLOBALS_MAX)),
                        globals_of(scan, item_of(scan, modules, "linecache", GLOBALS_MAX)), sizes);
}

/*
 * Visits, as a guess and as a native pointer, each resident word of the area that points into a heap. An
 * object that already has a node is visited only if it is unreached and has a reference that is not accounted
 * for.
 */
static void guess_from(struct walk *walk, struct area area)
{
    struct scan_context *scan = walk->scan;
    struct mem_reader *reader = scan->python.reader;
    area.range.end = MIN(area.range.end, USER_ADDRESS_END);
    for (uint64_t at = (area.range.start + WORD - 1) & -WORD;
         at < area.range.end && scan_should_continue(scan); at += WORD) {
        if (at % PAGE_BYTES == 0)
            at = mem_reader_next_resident(reader, (struct range){at, area.range.end});
        uint64_t word = at < area.range.end ? untagged(scan_word(scan, at)) : 0;
        if (!word || !mem_reader_is_anonymous(reader, word))
            continue;
        const struct node *node = walk_find(walk, word);
        if (!node || (node->state == NODE_UNREACHED && node->other)) {
            if (area.kind != AREA_OF_INTERPRETER || !registries_visit_object(walk, word))
                visit_word(walk_from(walk, area.path), word, NULL, REFERENCE_GUESS);
            if (area.kind != AREA_OF_FRAME)
                visit_pointer(walk_from(walk, area.path), word, false);
        }
    }
}

void roots_walk_guessed(struct roots *roots)
{
    struct walk *walk = roots->walk;
    struct scan_context *scan = roots->scan;
    for (guint i = 0; i < roots->frames->len; i++) {
        const struct running_frame *frame = &g_array_index(roots->frames, struct running_frame, i);
        guess_from(walk, (struct area){stack_of_frame(scan, frame->address), frame->path, AREA_OF_FRAME});
    }
    for (guint i = 0; i < roots->thread_states->len; i++)
        guess_from(walk, g_array_index(roots->thread_states, struct area, i));
    walk_drain_all(walk);
    for (guint i = 0; i < scan->libraries->len; i++) {
        const struct data_segment *library = &g_array_index(scan->libraries, struct data_segment, i);
        struct root root = {.label = scan_intern(scan, "[library %s]", library->name), .is_library = true};
        if (!scan_is_static(scan, library->data.start))
            guess_from(walk, (struct area){library->data, path_tree_add_root(walk->paths, root, false),
                                           AREA_OF_C_CODE});
    }
    guess_from(walk, (struct area){scan->statics, roots->interpreter_path, AREA_OF_INTERPRETER});
    for (guint i = 0; i < roots->interpreters->len; i++) {
        uint64_t start = g_array_index(roots->interpreters, struct known_interpreter, i).address;
        guess_from(walk, (struct area){{start, start + scan->layout->interpreter_bytes},
                                       roots->interpreter_path,
                                       AREA_OF_INTERPRETER});
    }
    walk_drain_all(walk);
}
