/* Writes one view as a sampled profile in speedscope's own file format. */
#include <inttypes.h>

#include "base/json.h"
#include "report/answer_wording.h"
#include "report/folded.h"
#include "report/wording.h"

struct samples {
    FILE *out;
    GString *weights;
    uint64_t total_bytes;
};

static void write_sample(void *context, const GPtrArray *frames, uint64_t bytes)
{
    struct samples *samples = context;
    const char *separator = samples->weights->len ? "," : "";
    fputs(separator, samples->out);
    for (guint i = 0; i < frames->len; i++)
        fprintf(samples->out, "%c%u", i ? ',' : '[', ((const struct folded_frame *)frames->pdata[i])->index);
    fputs("]", samples->out);
    g_string_append_printf(samples->weights, "%s%" PRIu64, separator, bytes);
    samples->total_bytes += bytes;
}

void write_speedscope(FILE *out, const struct snapshot *snapshot, const struct report_options *options)
{
    g_autoptr(GString) title = g_string_new(NULL), weights = g_string_new(NULL);
    append_job(title, &snapshot->run);
    g_string_append_printf(title, ": memory %s", view_meaning(options));
    g_autoptr(json_object) name = json_text(title->str), list = json_object_new_array();
    fputs("{\"$schema\":\"https://www.speedscope.app/file-format-schema.json\",\"exporter\":\"pyheapbpf\",",
          out);
    fprintf(out, "\"name\":%s,", json_compact(name));
    fprintf(out, "\"profiles\":[{\"type\":\"sampled\",\"unit\":\"bytes\",\"name\":%s,\"samples\":[",
            json_compact(name));
    struct samples samples = {out, weights, 0};
    g_autoptr(GPtrArray) frames = folded_visit(snapshot, options, write_sample, &samples);
    for (guint i = 0; i < frames->len; i++)
        json_add_text(json_append_object(list), "name",
                      ((const struct folded_frame *)frames->pdata[i])->text);
    fprintf(out,
            "],\"weights\":[%s],\"startValue\":0,\"endValue\":%" PRIu64 "}],\"shared\":{\"frames\":%s}}\n",
            weights->str, samples.total_bytes, json_compact(list));
}
