#include "top/keys.h"

#include <curses.h>

#include "top/details.h"

#define ESCAPE 27
#define DELETE 127
#define FILTER_BYTES_MAX 200
#define ALL_ROWS (G_MAXINT / 2)

/* Returns the character that a key stands for, or 0. */
static gunichar character_of(struct key key)
{
    if (key.input == INPUT_CHARACTER)
        return key.code == '\r' ? '\n' : key.code == '\b' ? DELETE : key.code;
    return key.code == KEY_ENTER ? '\n' : key.code == KEY_BACKSPACE ? DELETE : 0;
}

static bool is_function(struct key key, unsigned code)
{
    return key.input == INPUT_FUNCTION && key.code == code;
}

/* Returns by how many rows a key moves, or 0. */
static int rows_moved(struct key key, int page)
{
    if (key.input == INPUT_CHARACTER)
        return key.code == 'j' ? 1 : key.code == 'k' ? -1 : 0;
    switch (key.code) {
    case KEY_DOWN:
        return 1;
    case KEY_UP:
        return -1;
    case KEY_NPAGE:
        return MAX(page, 1);
    case KEY_PPAGE:
        return -MAX(page, 1);
    case KEY_END:
        return ALL_ROWS;
    case KEY_HOME:
        return -ALL_ROWS;
    default:
        return 0;
    }
}

static void type_filter(struct top_state *state, gunichar character)
{
    GString *filter = state->filter;
    state->is_typing = character != '\n' && character != ESCAPE;
    if (character == ESCAPE)
        g_string_truncate(filter, 0);
    else if (character == DELETE && filter->len)
        g_string_truncate(filter, g_utf8_prev_char(filter->str + filter->len) - filter->str);
    else if (g_unichar_isprint(character) && filter->len < FILTER_BYTES_MAX)
        g_string_append_unichar(filter, character);
    top_state_refresh(state);
}

/* "All processes" comes between the last process and the first. */
static void switch_process(struct top_state *state, int step)
{
    g_autoptr(GPtrArray) labels = process_labels(state->snapshot);
    guint index = labels->len, count = labels->len + 1;
    if (state->process)
        g_ptr_array_find_with_equal_func(labels, state->process, g_str_equal, &index);
    index = (index + count + step) % count;
    g_free(state->process);
    state->process = index < labels->len && labels->len > 1 ? g_strdup(labels->pdata[index]) : NULL;
    if (labels->len <= 1)
        g_string_assign(state->message, "The job has one process.");
}

static void change_choice(struct top_state *state, gunichar character)
{
    struct table_state *table = &state->tables[state->focus];
    switch (character) {
    case 's':
        table->sort_column = (table->sort_column + 1) % (table_layouts[state->focus].numbers + 1);
        table->cursor = 0;
        break;
    case 'r':
        table->is_reversed = !table->is_reversed;
        table->cursor = 0;
        break;
    case 'p':
    case 'P':
        switch_process(state, character == 'p' ? 1 : -1);
        break;
    case ESCAPE:
        g_string_truncate(state->filter, 0);
        break;
    default:
        state->is_typing = character == '/';
        return;
    }
    top_state_refresh(state);
}

static void handle_in_tables(struct top_state *state, struct key key)
{
    struct table_state *table = &state->tables[state->focus];
    gunichar character = character_of(key);
    table->cursor = MAX(MIN(table->cursor + rows_moved(key, table->height), (int)table->shown->len - 1), 0);
    if (character == '\t' || is_function(key, KEY_BTAB))
        state->focus = (state->focus + (character ? 1 : TABLES - 1)) % TABLES;
    else if ((character == '\n' || is_function(key, KEY_RIGHT)) && row_at_cursor(table))
        state->details = details_of(row_at_cursor(table), state->snapshot, state->process);
    else
        change_choice(state, character);
    state->details_first = 0;
}

enum key_result top_handle_key(struct top_state *state, struct key key)
{
    gunichar character = character_of(key);
    if (key.input == INPUT_NONE || is_function(key, KEY_RESIZE))
        return key.input == INPUT_NONE ? KEY_RESULT_NONE : KEY_RESULT_REDRAW;
    if (key.input == INPUT_GONE || (character == 'q' && !state->is_typing))
        return KEY_RESULT_QUIT;
    if (!state->snapshot)
        return KEY_RESULT_NONE;
    g_string_truncate(state->message, 0);
    if (state->is_typing)
        type_filter(state, character);
    else if (character == 'w')
        return KEY_RESULT_SAVE;
    else if (!state->details)
        handle_in_tables(state, key);
    else if (character == ESCAPE || character == '\n' || character == DELETE || is_function(key, KEY_LEFT))
        g_clear_pointer(&state->details, g_ptr_array_unref);
    else
        state->details_first += rows_moved(key, state->details_height);
    return KEY_RESULT_REDRAW;
}
