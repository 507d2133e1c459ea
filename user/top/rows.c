#include "top/rows.h"

#include <math.h>

#include "report/answer_wording.h"
#include "report/holder_wording.h"
#include "report/labels.h"
#include "report/leak_wording.h"

static struct short_text as_gain(double bytes)
{
    return short_text("%c%s", bytes < 0 ? '-' : '+', as_size(fabs(bytes)).text);
}

const struct table_layout table_layouts[TABLES] = {
    [TABLE_LEAKS] = {"LEAKS", 2, {{"RATE", as_rate}, {"GAINED", as_gain}}},
    [TABLE_HOLDERS] = {"HOLDERS", 3, {{"SIZE", as_size}, {"GAINED", as_gain}, {"OBJECTS", as_count}}},
    [TABLE_LINES] = {"LINES", 3, {{"LIVE", as_size}, {"AT PEAK", as_size}, {"ALLOCATED", as_size}}},
};

static void row_free(gpointer pointer)
{
    struct row *row = pointer;
    g_free(row->name);
    g_free(row->remark);
    g_free(row);
}

static void add_row(GPtrArray *rows, struct row row)
{
    g_ptr_array_add(rows, g_memdup2(&row, sizeof(row)));
}

/* Colour alone would not say it on every terminal. */
static char *with_verdict(enum verdict verdict, const char *remark)
{
    return verdict == VERDICT_NONE ? g_strdup(remark)
                                   : g_strconcat(verdict_keys[verdict], *remark ? "; " : "", remark, NULL);
}

static bool may_be_in_process(const struct snapshot *snapshot, const struct leak *leak, const char *process)
{
    int64_t pid = leak_only_pid(leak);
    bool is_elsewhere = false;
    for (guint i = 0; i < snapshot->processes->len; i++) {
        const struct process_info *info = snapshot_process(snapshot, i);
        if (info->pid == pid && is_in_process(info->root, process))
            return true;
        is_elsewhere |= info->pid == pid;
    }
    return !is_elsewhere;
}

static void add_leak(GPtrArray *rows, const struct snapshot *snapshot, const struct leak *leak,
                     enum verdict verdict)
{
    const struct source_line *line = leak_line_to_fix(leak);
    g_autofree char *place = line ? describe_source_line(line) : NULL,
                    *detail = describe_leak(snapshot, leak);
    g_autofree char *remark = g_strconcat(place ? place : "", place && *detail ? "; " : "", detail, NULL);
    add_row(rows, (struct row){name_leak(leak),
                               with_verdict(verdict == VERDICT_GROWING ? VERDICT_NONE : verdict, remark),
                               {leak->bytes_per_second, leak->bytes},
                               verdict,
                               *leak,
                               leak_find_holder(snapshot, leak),
                               leak->line ? leak->line->key : (struct line_key){0},
                               leak->line != NULL});
}

static void add_leaks(GPtrArray *rows, const struct snapshot *snapshot, const struct answer *answer,
                      const char *process)
{
    for (guint i = 0; i < answer_leak_count(answer); i++) {
        if (may_be_in_process(snapshot, answer_leak(answer, i), process))
            add_leak(rows, snapshot, answer_leak(answer, i), VERDICT_GROWING);
    }
    for (guint i = 0; i < answer->suspects->len; i++) {
        struct leak suspect = {.point = answer->suspects->pdata[i]};
        leak_add_point(&suspect, suspect.point);
        if (may_be_in_process(snapshot, &suspect, process))
            add_leak(rows, snapshot, &suspect, VERDICT_INCONCLUSIVE);
    }
}

/* A holder is the sum over a program's processes, so one process's part comes from its reference paths. */
static GHashTable *paths_by_holder(const struct holders *holders, const char *process)
{
    GHashTable *sums = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    for (guint i = 0; process && i < holders->paths->len; i++) {
        const struct reference_path *path = holders->paths->pdata[i];
        if (!path->holder_id || !is_in_process(path->process, process))
            continue;
        struct reference_path *sum = g_hash_table_lookup(sums, path->holder_id);
        if (!sum)
            g_hash_table_insert(sums, (gpointer)path->holder_id, sum = g_new0(struct reference_path, 1));
        sum->bytes += path->bytes;
        sum->objects += path->objects;
        sum->gained_bytes += path->gained_bytes;
    }
    return sums;
}

static void add_holders(GPtrArray *rows, const struct snapshot *snapshot, const struct answer *answer,
                        const char *process)
{
    g_autoptr(GHashTable) sums = paths_by_holder(snapshot->holders, process);
    /* A leak can be known from its container's length before whole scans have given its holder a verdict. */
    g_autoptr(GHashTable) leaking = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < answer_leak_count(answer); i++)
        g_hash_table_add(leaking, (gpointer)leak_find_holder(snapshot, answer_leak(answer, i)));
    for (guint i = 0; i < snapshot->holders->all->len; i++) {
        const struct holder *holder = snapshot->holders->all->pdata[i];
        const struct reference_path *own = g_hash_table_lookup(sums, holder->id);
        if (process && !own)
            continue;
        g_autofree char *detail = describe_holder(snapshot, holder);
        enum verdict verdict = g_hash_table_contains(leaking, holder) ? VERDICT_GROWING : holder->verdict;
        add_row(rows, (struct row){g_strdup(holder->name),
                                   with_verdict(verdict, detail),
                                   {own ? (double)own->bytes : (double)holder->bytes,
                                    own ? (double)own->gained_bytes : (double)holder->gained_bytes,
                                    own ? (double)own->objects : (double)holder->objects},
                                   verdict,
                                   .holder = holder});
    }
}

static void add_lines(GPtrArray *rows, const struct snapshot *part, const char *process)
{
    g_autoptr(GArray) entries = g_array_new(FALSE, FALSE, sizeof(struct entry));
    for (guint i = 0; i < part->entries->len; i++) {
        if (is_in_process(snapshot_entry(part, i)->process, process))
            g_array_append_vals(entries, snapshot_entry(part, i), 1);
    }
    struct snapshot narrowed = *part;
    narrowed.entries = entries;
    g_autoptr(GPtrArray) lines = snapshot_lines(&narrowed);
    for (guint i = 0; i < lines->len; i++) {
        const struct line *line = lines->pdata[i];
        const uint64_t *bytes = line->bytes;
        if (!bytes[VIEW_LIVE] && !bytes[VIEW_ALLOC])
            continue;
        struct source_line place = source_line_of(line->key.frame, NULL);
        add_row(rows,
                (struct row){
                    line->key.frame ? describe_source_line(&place) : g_strdup(kind_label(line->key.kind)),
                    with_verdict(line_verdict(line), line->key.frame ? kind_short_label(line->key.kind) : ""),
                    {(double)bytes[VIEW_LIVE], snapshot_knows_peak(part) ? (double)bytes[VIEW_PEAK] : 0,
                     (double)bytes[VIEW_ALLOC]},
                    line_verdict(line),
                    .line = line->key,
                    true});
    }
}

GPtrArray *rows_of(enum table table, const struct snapshot *snapshot, const struct answer *answer,
                   const char *process)
{
    GPtrArray *rows = g_ptr_array_new_with_free_func(row_free);
    if (table == TABLE_LEAKS)
        add_leaks(rows, snapshot, answer, process);
    if (table == TABLE_HOLDERS && snapshot->holders)
        add_holders(rows, snapshot, answer, process);
    for (const struct snapshot *part = snapshot; table == TABLE_LINES && part; part = part->gpu)
        add_lines(rows, part, process);
    return rows;
}

static int by_text(gconstpointer left, gconstpointer right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static void add_label(GPtrArray *labels, GHashTable *seen, const char *label)
{
    if (label && *label && g_hash_table_add(seen, (gpointer)label))
        g_ptr_array_add(labels, (gpointer)label);
}

GPtrArray *process_labels(const struct snapshot *snapshot)
{
    GPtrArray *labels = g_ptr_array_new();
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < snapshot->processes->len; i++)
        add_label(labels, seen, snapshot_process(snapshot, i)->root);
    for (guint i = 0; i < snapshot->entries->len; i++)
        add_label(labels, seen, snapshot_entry(snapshot, i)->process);
    for (guint i = 0;
         snapshot->holders && snapshot->holders->stats.processes > 1 && i < snapshot->holders->paths->len;
         i++)
        add_label(labels, seen, ((const struct reference_path *)snapshot->holders->paths->pdata[i])->process);
    g_ptr_array_sort(labels, by_text);
    return labels;
}
