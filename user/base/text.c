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

char *format_bytes(uint64_t bytes)
{
    /* GLib parts number and unit with a no-break space, which defeats grep and printf's widths. */
    g_autofree char *size = g_format_size_full(bytes, G_FORMAT_SIZE_IEC_UNITS);
    GString *plain = g_string_new(size);
    g_string_replace(plain, "\u00a0", " ", 1);
    return g_string_free(plain, FALSE);
}
