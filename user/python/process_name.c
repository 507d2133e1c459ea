#include "python/process_name.h"

#include <string.h>

#define NAME_BYTES_MAX 64

static char *short_basename(const char *path)
{
    g_autofree char *name = g_path_get_basename(path);
    return g_strndup(name, NAME_BYTES_MAX);
}

char *program_name(char *const *arguments)
{
    if (!*arguments)
        return g_strdup("unknown");
    g_autofree char *program = short_basename(*arguments);
    if (!g_str_has_prefix(program, "python"))
        return g_steal_pointer(&program);
    for (char *const *word = arguments + 1; *word; word++) {
        if (**word != '-')
            return short_basename(*word);
        /* Short options can be combined, as in -uBm, up to the first one that takes a value. */
        const char *letter = (*word)[1] == '-' ? NULL : strpbrk(*word, "cmWX");
        const char *value = !letter ? NULL : letter[1] ? letter + 1 : *++word;
        if (letter && (*letter == 'c' || !value))
            break;
        if (letter && *letter == 'm')
            return short_basename(value);
    }
    return g_steal_pointer(&program);
}

const char *multiprocessing_role(char *const *arguments)
{
    static const struct {
        const char *command, *role;
    } roles[] = {
        {"from multiprocessing.spawn import ", "worker"},
        {"from multiprocessing.forkserver import ", "fork server"},
        {"from multiprocessing.resource_tracker import ", "resource tracker"},
    };
    for (; *arguments; arguments++) {
        for (size_t i = 0; i < G_N_ELEMENTS(roles); i++) {
            if (strstr(*arguments, roles[i].command))
                return roles[i].role;
        }
    }
    return NULL;
}
