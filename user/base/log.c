#include "base/log.h"

#include <stdbool.h>
#include <stdio.h>

#include "base/text.h"

#define ERASE_LINE "\r\033[K"
#define WRAP_OFF "\033[?7l"
#define WRAP_ON "\033[?7h"

static bool status_is_shown;

void log_line(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);

    g_autoptr(GString) line = g_string_new(NULL);
    append_printable(line, text, "");
    log_clear_status();
    fprintf(stderr, "%s\n", line->str);
}

void log_status(const char *text)
{
    fprintf(stderr, ERASE_LINE WRAP_OFF "%s" WRAP_ON, text);
    status_is_shown = true;
}

void log_clear_status(void)
{
    if (status_is_shown)
        fputs(ERASE_LINE, stderr);
    status_is_shown = false;
}
