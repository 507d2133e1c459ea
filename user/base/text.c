#include "base/text.h"

#include <stdbool.h>
#include <string.h>

static bool is_printable(gunichar character, const char *separators)
{
    if (character < 0x80)
        return g_ascii_isprint(character) && !strchr(separators, (int)character);
    GUnicodeType type = g_unichar_type(character);
    return type != G_UNICODE_CONTROL && type != G_UNICODE_FORMAT && type != G_UNICODE_LINE_SEPARATOR &&
           type != G_UNICODE_PARAGRAPH_SEPARATOR;
}

void append_printable(GString *out, const char *text, const char *separators)
{
    while (*text) {
        gunichar character = g_utf8_get_char_validated(text, -1);
        if (g_unichar_validate(character) && is_printable(character, separators)) {
            g_string_append_unichar(out, character);
            text = g_utf8_next_char(text);
        } else {
            g_string_append_printf(out, "\\x%02x", (unsigned char)*text++);
        }
    }
}

static unsigned character_columns(const char *at)
{
    gunichar character = g_utf8_get_char(at);
    return g_unichar_iszerowidth(character) ? 0 : 1 + g_unichar_iswide(character);
}

unsigned text_columns(const char *text)
{
    unsigned columns = 0;
    for (; *text; text = g_utf8_next_char(text))
        columns += character_columns(text);
    return columns;
}

/*
 * Shortens the text to `columns`. The ellipsis and the end that is kept after it take up to `tail_columns`.
 */
static void clip(GString *text, unsigned columns, unsigned tail_columns)
{
    if (text_columns(text->str) <= columns)
        return;
    const char *head_end = text->str, *tail = text->str + text->len;
    unsigned used = 1;
    while (used + character_columns(g_utf8_prev_char(tail)) <= tail_columns)
        used += character_columns(tail = g_utf8_prev_char(tail));
    for (; used + character_columns(head_end) <= columns; head_end = g_utf8_next_char(head_end))
        used += character_columns(head_end);
    gssize at = head_end - text->str;
    g_string_insert(g_string_erase(text, at, tail - head_end), at, columns ? "…" : "");
}

void clip_end(GString *text, unsigned columns)
{
    clip(text, columns, 0);
}

void clip_middle(GString *text, unsigned columns)
{
    clip(text, columns, columns * 3 / 4);
}

void clip_path(GString *text, unsigned columns)
{
    const char *arrow = strstr(text->str, PATH_ARROW), *gap = arrow ? arrow + strlen(PATH_ARROW) : NULL;
    const char *rest = gap;
    unsigned all_columns = text_columns(text->str), left_columns = all_columns;
    while (gap && *gap && left_columns > columns && (arrow = strstr(rest + 1, PATH_ARROW))) {
        rest = arrow;
        left_columns = all_columns - text_columns(gap) + text_columns("…") + text_columns(rest);
    }
    if (rest != gap) {
        gssize at = gap - text->str;
        g_string_insert(g_string_erase(text, at, rest - gap), at, "…");
    }
    clip_middle(text, columns);
}

int index_of_name(const char *name, const char *const *names, int count)
{
    while (count-- && g_strcmp0(name, names[count]) != 0)
        continue;
    return count;
}

GStrv read_lines(const char *path)
{
    g_autofree char *text = NULL;
    g_file_get_contents(path, &text, NULL, NULL);
    return g_strsplit(text ? text : "", "\n", 0);
}
