#include "report/report.h"

GBytes *report_render(report_writer *write, const struct snapshot *snapshot,
                      const struct report_options *options)
{
    char *text = NULL;
    size_t bytes = 0;
    FILE *out = open_memstream(&text, &bytes);
    if (!out)
        g_error("out of memory");
    write(out, snapshot, options);
    if (ferror(out) | fclose(out))
        g_error("out of memory");
    return g_bytes_new_take(text, bytes);
}
