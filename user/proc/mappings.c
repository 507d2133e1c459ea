#include "proc/mappings.h"

#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>

static char *next_line(char **text)
{
    char *line = *text, *end = strchrnul(line, '\n');
    *text = end + (*end != '\0');
    *end = '\0';
    return line;
}

/*
 * Parses a number, and skips the separator after it. This is far quicker than sscanf(), which matters because
 * a training process has thousands of mappings.
 */
static uint64_t next_number(char **text, int base)
{
    uint64_t number = strtoull(*text, text, base);
    *text += **text != '\0';
    return number;
}

bool mappings_next(char **text, struct mapping *mapping)
{
    char *line = next_line(text);
    *mapping = (struct mapping){0};
    mapping->range.start = next_number(&line, 16);
    mapping->range.end = next_number(&line, 16);
    if (strlen(line) < sizeof("rwxp"))
        return false;
    mapping->is_accessible = !g_str_has_prefix(line, "---");
    mapping->is_executable = line[2] == 'x';
    mapping->is_shared = line[3] == 's';
    line += sizeof("rwxp");
    mapping->file_offset = next_number(&line, 16);
    unsigned major = next_number(&line, 16);
    mapping->device = makedev(major, next_number(&line, 16));
    mapping->inode = next_number(&line, 10);
    mapping->path = line + strspn(line, " ");
    return true;
}
