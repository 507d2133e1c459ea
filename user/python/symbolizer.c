#include "python/symbolizer.h"

#include "python/line_table.h"
#include "python/objects.h"
#include "python/paths.h"
#include "python/thread_name.h"

#define THREAD_NAMES_MAX 8192

/* What is known of one code object. */
struct symbolizer_code {
    char *name, *path, *short_path;
    bool in_library;
    bool is_old; /* it was already known at the last symbolizer_gc() */
    int32_t first_line;
    GBytes *line_table;
    GHashTable *frames; /* a cache of the stack table's frames, by instruction */
};

struct symbolizer {
    const struct interpreter *python;
    struct stack_table *stacks;
    bool split_threads;
    char *const *roots;
    GHashTable *codes;        /* struct symbolizer_code, by id */
    GHashTable *thread_names; /* by tid, for stacks that arrive after their thread has exited */
};

static void symbolizer_code_free(struct symbolizer_code *code)
{
    if (!code)
        return;
    g_free(code->name);
    g_free(code->path);
    g_free(code->short_path);
    g_bytes_unref(code->line_table);
    g_hash_table_unref(code->frames);
    g_free(code);
}
DEFINE_SCOPED(symbolizer_code)

struct symbolizer *symbolizer_new(const struct interpreter *python, char *const *roots,
                                  struct stack_table *stacks, bool split_threads)
{
    struct symbolizer *symbolizer = g_new(struct symbolizer, 1);
    *symbolizer = (struct symbolizer){
        .python = python,
        .stacks = stacks,
        .split_threads = split_threads,
        .roots = roots,
        .codes = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)symbolizer_code_free),
        .thread_names = g_hash_table_new_full(NULL, NULL, NULL, g_free),
    };
    return symbolizer;
}

void symbolizer_free(struct symbolizer *symbolizer)
{
    if (!symbolizer)
        return;
    g_hash_table_unref(symbolizer->thread_names);
    g_hash_table_unref(symbolizer->codes);
    g_free(symbolizer);
}

static struct object object_of(struct code_part part, const uint8_t *copy)
{
    return (struct object){part.address, copy, part.copied_bytes};
}

/*
 * Reads the fields of a code object that BPF could not read. If the address does not hold a code object, the
 * parts' addresses stay 0.
 */
static void read_code_object(const struct interpreter *python, struct code_summary *code)
{
    const struct frame_layout *layout = &python->layout->frames;
    if (interpreter_word(python, code->address + layout->object_type) != python->code_type)
        return;
    code->first_line = (int32_t)interpreter_word(python, code->address + layout->code_first_line);
    code->name = (struct code_part){interpreter_word(python, code->address + layout->code_name), 0};
    code->file = (struct code_part){interpreter_word(python, code->address + layout->code_file), 0};
    code->lines = (struct code_part){interpreter_word(python, code->address + layout->code_line_table), 0};
}

bool symbolizer_learn_code(struct symbolizer *symbolizer, const struct code_event *event)
{
    struct code_summary summary = event->code;
    if (!summary.name.address)
        read_code_object(symbolizer->python, &summary);
    scoped(symbolizer_code) code = g_new(struct symbolizer_code, 1);
    *code = (struct symbolizer_code){
        .name = read_str(symbolizer->python, object_of(summary.name, event->name_copy)),
        .path = read_str(symbolizer->python, object_of(summary.file, event->file_copy)),
        .first_line = (int32_t)summary.first_line,
        .line_table = read_bytes(symbolizer->python, object_of(summary.lines, event->lines_copy)),
        .frames = g_hash_table_new(NULL, NULL),
    };
    if (code->name && code->path && code->line_table) {
        code->short_path = shorten_path(symbolizer->roots, code->path, &code->in_library);
        g_hash_table_insert(symbolizer->codes, GUINT_TO_POINTER(event->code.head.value),
                            g_steal_pointer(&code));
    }
    return !code_is_copied(&event->code);
}

void symbolizer_forget_code(struct symbolizer *symbolizer, uint32_t id)
{
    g_hash_table_remove(symbolizer->codes, GUINT_TO_POINTER(id));
}

/* Clears the cache of frames, and returns whether the code is to be removed. */
static gboolean age_code(gpointer id G_GNUC_UNUSED, gpointer value, gpointer unused G_GNUC_UNUSED)
{
    struct symbolizer_code *code = value;
    bool was_old = code->is_old;
    code->is_old = true;
    g_hash_table_remove_all(code->frames);
    return was_old;
}

void symbolizer_gc(struct symbolizer *symbolizer)
{
    g_hash_table_foreach_remove(symbolizer->codes, age_code, NULL);
}

static const struct frame *frame_at(struct symbolizer *symbolizer, struct symbolizer_code *code,
                                    int32_t instruction)
{
    const struct frame *frame = g_hash_table_lookup(code->frames, GINT_TO_POINTER(instruction));
    if (frame)
        return frame;
    struct line_table lines = {.python_minor = symbolizer->python->layout->minor,
                               .first_line = code->first_line};
    lines.data = g_bytes_get_data(code->line_table, &lines.bytes);
    int32_t line = line_of_instruction(&lines, instruction);
    frame = stack_table_frame(symbolizer->stacks, (struct frame){code->name, code->path, code->short_path,
                                                                 line, .in_library = code->in_library});
    g_hash_table_insert(code->frames, GINT_TO_POINTER(instruction), (gpointer)frame);
    return frame;
}

/*
 * Returns the name that the threading module has for the event's thread, or NULL if that module did not start
 * it. The result is valid until the next call.
 */
static const char *python_thread_name(struct symbolizer *symbolizer, const struct stack_event *event)
{
    if (!symbolizer->python->layout)
        return NULL;
    if (event->tid == (uint32_t)symbolizer->python->process->pid)
        return "MainThread";
    char *name =
        event->root_self ? read_thread_name(symbolizer->python, event->root_self, event->inner_tid) : NULL;
    if (name && g_hash_table_size(symbolizer->thread_names) >= THREAD_NAMES_MAX)
        g_hash_table_remove_all(symbolizer->thread_names);
    if (name)
        g_hash_table_insert(symbolizer->thread_names, GUINT_TO_POINTER(event->tid), name);
    return g_hash_table_lookup(symbolizer->thread_names, GUINT_TO_POINTER(event->tid));
}

static const struct frame *thread_frame(struct symbolizer *symbolizer, const struct stack_event *event)
{
    g_autofree char *kernel_name = g_strndup(event->thread_name, sizeof(event->thread_name));
    g_autofree char *label = NULL;
    if (symbolizer->split_threads) {
        const char *name = python_thread_name(symbolizer, event);
        label = g_strdup_printf("[thread %s, tid %u]", name ? name : kernel_name, event->tid);
    } else {
        label = g_strdup_printf("[thread %s]", kernel_name);
    }
    return stack_table_label(symbolizer->stacks, label);
}

const struct stack *symbolizer_resolve(struct symbolizer *symbolizer, const struct stack_event *event,
                                       bool *has_gaps)
{
    /* Outermost first, with room for the thread's frame and for [outer frames cut]. */
    const struct frame *frames[STACK_FRAMES_MAX + 2];
    size_t count = 0;
    if (symbolizer->split_threads || !event->depth)
        frames[count++] = thread_frame(symbolizer, event);
    if (event->is_cut)
        frames[count++] = stack_table_label(symbolizer->stacks, "[outer frames cut]");
    *has_gaps = false;
    for (uint32_t depth = MIN(event->depth, STACK_FRAMES_MAX); depth > 0; depth--) {
        struct code_position position = event->frames[depth - 1];
        struct symbolizer_code *code =
            g_hash_table_lookup(symbolizer->codes, GUINT_TO_POINTER(position.code));
        frames[count++] = code ? frame_at(symbolizer, code, position.instruction)
                               : stack_table_label(symbolizer->stacks, "[unreadable frame]");
        *has_gaps |= !code;
    }

    const struct stack *stack = NULL;
    for (size_t i = 0; i < count && (i == 0 || stack); i++)
        stack = stack_table_push(symbolizer->stacks, stack, frames[i]);
    return stack;
}
