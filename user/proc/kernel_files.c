#include "proc/kernel_files.h"

#include <string.h>

#include "base/text.h"

GStrv lines_in(const char *directory, const char *name)
{
    g_autofree char *path = g_build_filename(directory, name, NULL);
    return read_lines(path);
}

int64_t number_after(char *const *lines, const char *key)
{
    for (; *lines; lines++) {
        if (g_str_has_prefix(*lines, key))
            return g_ascii_strtoll(*lines + strlen(key), NULL, 10);
    }
    return 0;
}

int64_t read_limit(const char *directory, const char *name)
{
    g_auto(GStrv) lines = lines_in(directory, name);
    return *lines && g_ascii_isdigit(**lines) ? number_after(lines, "") : INT64_MAX;
}

int64_t read_number(const char *directory, const char *name)
{
    g_auto(GStrv) lines = lines_in(directory, name);
    return number_after(lines, "");
}
