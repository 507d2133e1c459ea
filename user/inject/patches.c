#include "inject/patches.h"

#include <errno.h>
#include <string.h>

/*
 * The most wrappers that are followed to reach an allocator table. tracemalloc on top of a debug hook makes
 * two.
 */
#define WRAPPERS_MAX 4

struct patch {
    uint64_t address;
    size_t bytes;
    uint8_t before[sizeof(uint64_t)], after[sizeof(uint64_t)];
    const struct detour *detour;    /* NULL for a table entry */
    const struct detour_code *code; /* the trampoline, if this patch installs a jump; else NULL */
};

struct patch_reader {
    const struct shim_plan *plan;
    const struct process *process;
    const GArray *shim_code;
    const struct linked_shim *linked;
    struct patch_set *patch_set;
};

static bool is_shim(const struct patch_reader *reader, uint64_t address)
{
    return ranges_overlap(reader->shim_code, (struct range){address, address + 1});
}

static void add_if_different(struct patch_reader *reader, struct patch patch, const void *before,
                             const void *after)
{
    if (memcmp(before, after, patch.bytes) == 0)
        return;
    memcpy(patch.before, before, patch.bytes);
    memcpy(patch.after, after, patch.bytes);
    g_array_append_val(reader->patch_set->patches, patch);
}

/* Adds the patch for one allocator function: the jump to `code`, or the original bytes if `code` is NULL. */
static void read_function(struct patch_reader *reader, const struct detour *detour,
                          const struct detour_code *code)
{
    uint8_t found[DETOUR_SPAN_BYTES];
    if (!process_read(reader->process, detour->function, found, detour->moved_bytes)) {
        reader->patch_set->has_foreign_code = true;
        return;
    }
    uint8_t *jump = found + detour->jump_offset;
    const uint8_t *original = detour->original + detour->jump_offset;
    struct patch patch = {detour->function + detour->jump_offset, DETOUR_JUMP_BYTES, .detour = detour,
                          .code = code};
    bool is_ours = is_shim(reader, detour_jump_target(jump, patch.address));
    if (code || is_ours)
        add_if_different(reader, patch, jump, code ? code->jump : original);
    if (is_ours)
        memcpy(jump, original, DETOUR_JUMP_BYTES);
    reader->patch_set->has_foreign_code |= memcmp(found, detour->original, detour->moved_bytes) != 0;
}

/* Returns whether every entry of the table is either the allocator's own function or a shim's wrapper. */
static bool is_innermost_table(const struct patch_reader *reader, const struct allocator_table *table,
                               const uint64_t *originals)
{
    for (enum object_function function = 0; function < OBJECT_FUNCTIONS; function++) {
        uint64_t address = table->functions[function];
        if (!address || (address != originals[function] && !is_shim(reader, address)))
            return false;
    }
    return true;
}

/*
 * Adds the patches for one of CPython's allocator tables. Returns false if the build's own allocator is not
 * found behind it.
 *
 * The shim goes into the innermost table, next to the allocator itself, so that a wrapper which saves and
 * restores the table keeps the shim in place. A wrapper's context holds the table that it saved: at offset 0
 * for tracemalloc, and one word in for a debug hook. Both offsets are searched, breadth first.
 */
static bool read_table(struct patch_reader *reader, int index)
{
    const uint64_t *originals = reader->plan->table_functions[index];
    uint64_t candidates[2 << WRAPPERS_MAX] = {reader->plan->tables[index]};
    for (size_t next = 0, count = 1; next < count; next++) {
        struct allocator_table table;
        if (!process_read(reader->process, candidates[next], &table, sizeof(table)))
            continue;
        reader->patch_set->objects_use_malloc |= table.functions[OBJECT_MALLOC] == reader->plan->raw_malloc;
        if (is_innermost_table(reader, &table, originals)) {
            const uint64_t *wanted = reader->linked ? reader->linked->table_functions[index] : originals;
            for (enum object_function function = 0; function < OBJECT_FUNCTIONS; function++) {
                uint64_t word = candidates[next] + offsetof(struct allocator_table, functions[function]);
                add_if_different(reader, (struct patch){word, .bytes = sizeof(word)},
                                 &table.functions[function], &wanted[function]);
            }
            return true;
        }
        if (table.context && count + 2 <= G_N_ELEMENTS(candidates)) {
            candidates[count++] = table.context;
            candidates[count++] = table.context + sizeof(uint64_t);
        }
    }
    return false;
}

struct patch_set *patch_set_read(const struct shim_plan *plan, const struct process *process,
                                 const GArray *shim_code, const struct linked_shim *linked)
{
    struct patch_set *patch_set = g_new(struct patch_set, 1);
    *patch_set =
        (struct patch_set){g_array_new(FALSE, FALSE, sizeof(struct patch)), .covers_object_tables = true};
    struct patch_reader reader = {plan, process, shim_code, linked, patch_set};
    for (guint i = 0; i < plan->hooks->len; i++)
        read_function(&reader, &g_array_index(plan->hooks, struct hook, i).detour,
                      linked ? &g_array_index(linked->detours, struct detour_code, i) : NULL);
    for (int table = 0; table < HOOKED_TABLES; table++)
        patch_set->covers_object_tables &= read_table(&reader, table);
    return patch_set;
}

void patch_set_free(struct patch_set *patch_set)
{
    if (!patch_set)
        return;
    g_array_unref(patch_set->patches);
    g_free(patch_set);
}

/*
 * A thread may be about to resume in the middle of the instructions that a jump overwrites. This moves each
 * such thread to the same instruction in the trampoline's copy. The copy works whether or not the jump is
 * written afterwards, so the move never needs to be undone.
 */
static bool relocate_threads(const struct patch *patch, const struct ptrace_stop *stop, const GArray *points)
{
    for (guint i = 0; i < points->len; i++) {
        const struct resume_point *point = &g_array_index(points, struct resume_point, i);
        uint64_t offset = point->address - patch->detour->function;
        uint64_t copy = offset < DETOUR_SPAN_BYTES ? patch->code->resume_at[offset] : 0;
        if (copy && !(point->saved_at ? ptrace_stop_write(stop, point->saved_at, &copy, sizeof(copy))
                                      : machine_set_instruction_pointer(point->tid, copy)))
            return false;
    }
    return true;
}

bool patch_set_apply(const struct patch_set *patch_set, const struct ptrace_stop *stop, GError **error)
{
    const struct patch *patches = (const struct patch *)patch_set->patches->data;
    g_autoptr(GArray) points = NULL;
    guint done = 0;
    for (; done < patch_set->patches->len; done++) {
        const struct patch *patch = &patches[done];
        if (patch->code && !points)
            points = ptrace_stop_resume_points(stop);
        if ((patch->code && (!points || !relocate_threads(patch, stop, points))) ||
            !ptrace_stop_write(stop, patch->address, patch->after, patch->bytes))
            break;
    }
    if (done == patch_set->patches->len)
        return true;
    fail(error, "cannot write to process %d: %s; try again", stop->process->pid, g_strerror(errno));
    while (done-- > 0)
        ptrace_stop_write(stop, patches[done].address, patches[done].before, patches[done].bytes);
    return false;
}
