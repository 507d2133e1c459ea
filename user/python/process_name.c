#include "python/process_name.h"

#include <string.h>

#define NAME_BYTES_MAX 64

static char *short_basename(const char *path)
{
    g_autofree char *name = g_path_get_basename(path);
    return g_strndup(name, NAME_BYTES_MAX);
}

struct python_program python_program_of(char *const *arguments)
{
    g_autofree char *executable = short_basename(*arguments ? *arguments : "");
    if (!g_str_has_prefix(executable, "python"))
        return (struct python_program){0};
    for (char *const *word = arguments + 1; *word; word++) {
        if (**word != '-')
            return (struct python_program){.script = *word};
        /* Short options can be combined, as in -uBm, up to the first one that takes a value. */
        const char *letter = (*word)[1] == '-' ? NULL : strpbrk(*word, "cmWX");
        const char *value = !letter ? NULL : letter[1] ? letter + 1 : *++word;
        if (letter && (*letter == 'c' || !value))
            break;
        if (letter && *letter == 'm')
            return (struct python_program){.module = value};
    }
    return (struct python_program){0};
}

char *program_name(char *const *arguments)
{
    if (!*arguments)
        return g_strdup("unknown");
    struct python_program program = python_program_of(arguments);
    return short_basename(program.script ? program.script : program.module ? program.module : *arguments);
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
