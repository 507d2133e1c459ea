#include "python/objects.h"

#include <string.h>

static bool read_part(const struct interpreter *python, struct object object, size_t offset, void *out,
                      size_t bytes)
{
    if (!bytes)
        return true;
    if (!object.copied_bytes)
        return interpreter_read(python, object.address + offset, out, bytes);
    if (offset + bytes > object.copied_bytes)
        return false;
    memcpy(out, object.copy + offset, bytes);
    return true;
}

/* Converts code points of `width` bytes each to UTF-8. */
static char *decode(const uint8_t *data, size_t characters, size_t width, bool is_truncated)
{
    GString *text = g_string_sized_new(characters);
    for (size_t i = 0; i < characters; i++) {
        gunichar character = 0;
        memcpy(&character, data + i * width, width);
        if (character && g_unichar_validate(character))
            g_string_append_unichar(text, character);
        else
            g_string_append_printf(text, "\\u%04x", character);
    }
    if (is_truncated)
        g_string_append(text, "...");
    return g_string_free(text, FALSE);
}

char *read_str(const struct interpreter *python, struct object str)
{
    const struct frame_layout *layout = &python->layout->frames;
    struct text_header header;
    if (!read_part(python, str, layout->object_type, &header, sizeof(header)))
        return NULL;
    uint32_t form = str_form(layout, &header);
    size_t width = str_char_bytes(form);
    if (width != 1 && width != 2 && width != 4)
        return NULL;
    size_t offset = str_data_offset(layout, form);
    /*
     * A str that is not compact has a pointer to its characters, which a copy made by BPF does not include.
     */
    if (!str_is_compact(form)) {
        str = (struct object){.address = interpreter_word(python, str.address + offset)};
        offset = 0;
    }
    size_t characters = MIN(header.length, STR_CHARACTERS_MAX);
    uint8_t data[STR_CHARACTERS_MAX * sizeof(gunichar)];
    if (!read_part(python, str, offset, data, characters * width))
        return NULL;
    return decode(data, characters, width, characters < header.length);
}

GBytes *read_bytes(const struct interpreter *python, struct object bytes)
{
    uint64_t length;
    if (!read_part(python, bytes, text_length_offset(&python->layout->frames), &length, sizeof(length)) ||
        length > BYTES_OBJECT_MAX)
        return NULL;
    g_autofree uint8_t *data = g_malloc(length);
    if (!read_part(python, bytes, python->layout->frames.bytes_data, data, length))
        return NULL;
    return g_bytes_new_take(g_steal_pointer(&data), length);
}
