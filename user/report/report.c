#include "report/report.h"

#include "recording/pprof_writer.h"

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

void write_pprof(FILE *out, const struct snapshot *snapshot, const struct report_options *options)
{
    pprof_write_recording(out, snapshot,
                          &(struct pprof_options){options->view, options->shows_gpu, options->shows_holders});
}

void write_heap_profile(FILE *out, const struct snapshot *snapshot, const struct report_options *options)
{
    pprof_write_heap_profile(out, snapshot, options->view);
}
