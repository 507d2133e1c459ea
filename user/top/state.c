#include "top/state.h"

struct top_state *top_state_new(enum view view, bool shows_holders)
{
    struct top_state state = {.focus = shows_holders       ? TABLE_HOLDERS
                                       : view == VIEW_LIVE ? TABLE_LEAKS
                                                           : TABLE_LINES,
                              .filter = g_string_new(NULL),
                              .message = g_string_new(NULL)};
    for (enum table table = 0; table < TABLES; table++)
        state.tables[table] = (struct table_state){g_ptr_array_new(), .shown = g_ptr_array_new()};
    state.tables[TABLE_LINES].sort_column = view == VIEW_PEAK ? 1 : view == VIEW_ALLOC ? 2 : 0;
    return g_memdup2(&state, sizeof(state));
}

static void free_snapshot(struct top_state *state)
{
    answer_free(state->answer);
    snapshot_free(state->snapshot);
    stack_table_free(state->stacks);
}

void top_state_free(struct top_state *state)
{
    for (enum table table = 0; table < TABLES; table++) {
        g_ptr_array_unref(state->tables[table].shown);
        g_ptr_array_unref(state->tables[table].all);
    }
    free_snapshot(state);
    g_clear_pointer(&state->details, g_ptr_array_unref);
    g_string_free(state->filter, TRUE);
    g_string_free(state->message, TRUE);
    g_free(state->process);
    g_free(state);
}

const struct row *row_at_cursor(const struct table_state *table)
{
    return table->shown->len ? table->shown->pdata[table->cursor] : NULL;
}

struct order {
    unsigned column;
    bool is_by_name, is_reversed;
};

static int compare_rows(gconstpointer left, gconstpointer right, gpointer context)
{
    const struct row *a = *(struct row *const *)left, *b = *(struct row *const *)right;
    const struct order *order = context;
    int result = order->is_by_name ? g_ascii_strcasecmp(a->name, b->name)
                                   : (a->numbers[order->column] < b->numbers[order->column]) -
                                         (a->numbers[order->column] > b->numbers[order->column]);
    return order->is_reversed ? -result : result;
}

static bool passes(const struct row *row, const char *filter)
{
    return strcasestr(row->name, filter) || strcasestr(row->remark, filter);
}

static void refresh_table(struct top_state *state, enum table index)
{
    struct table_state *table = &state->tables[index];
    g_autoptr(GPtrArray) earlier_rows G_GNUC_UNUSED = table->all;
    const struct row *earlier = table->cursor ? row_at_cursor(table) : NULL;
    table->all = rows_of(index, state->snapshot, state->answer, state->process);
    g_ptr_array_set_size(table->shown, 0);
    for (guint i = 0; i < table->all->len; i++) {
        if (passes(table->all->pdata[i], state->filter->str))
            g_ptr_array_add(table->shown, table->all->pdata[i]);
    }
    g_ptr_array_sort_with_data(table->shown, compare_rows,
                               &(struct order){table->sort_column,
                                               table->sort_column == table_layouts[index].numbers,
                                               table->is_reversed});
    int last = (int)table->shown->len - 1, nearest = -1;
    for (int i = 0; earlier && i <= last; i++) {
        const struct row *row = table->shown->pdata[i];
        if (g_str_equal(row->name, earlier->name) && row->line.kind == earlier->line.kind &&
            (nearest < 0 || abs(i - table->cursor) < abs(nearest - table->cursor)))
            nearest = i;
    }
    table->cursor = nearest >= 0 ? nearest : MAX(MIN(table->cursor, last), 0);
}

void top_state_refresh(struct top_state *state)
{
    for (enum table table = 0; table < TABLES && state->snapshot; table++)
        refresh_table(state, table);
}

void top_state_set_snapshot(struct top_state *state, struct snapshot *snapshot, struct stack_table *stacks,
                            enum top_source source)
{
    free_snapshot(state);
    state->snapshot = snapshot;
    state->stacks = stacks;
    state->answer = answer_new(snapshot);
    state->source = source;
    top_state_refresh(state);
}
