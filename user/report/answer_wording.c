#include "report/answer_wording.h"

#include "base/units.h"
#include "report/labels.h"
#include "report/leak_wording.h"

enum tone answer_tone(const struct snapshot *snapshot, const struct answer *answer)
{
    if (answer_leak_count(answer))
        return TONE_LEAK;
    if (snapshot_is_only_scan(snapshot))
        return TONE_NEUTRAL;
    return answer->conclusion == CONCLUSION_NO_LEAK ? TONE_CLEAR : TONE_DOUBT;
}

static void append_leaks(GString *text, const GArray *leaks, const char *memory)
{
    double rate = 0;
    for (guint i = 0; i < leaks->len; i++)
        rate += leak_at(leaks, i)->bytes_per_second;
    if (leaks->len)
        g_string_append_printf(text, "%s%u leak%s%s", text->len ? "; " : "", leaks->len,
                               leaks->len == 1 ? "" : "s", memory);
    if (rate)
        g_string_append_printf(text, ", growing by %s", as_rate(rate).text);
}

char *title_answer(const struct snapshot *snapshot, const struct answer *answer)
{
    static const char *const titles[CONCLUSIONS] = {
        [CONCLUSION_TOO_SHORT] = "Too short to tell whether it leaks",
        [CONCLUSION_NO_SAMPLES] = "Nothing was recorded of host memory",
        [CONCLUSION_UNEXPLAINED] = "It grows, and no cause was found",
        [CONCLUSION_SUSPECTED] = "It may be leaking",
        [CONCLUSION_INCOMPLETE] = "Part of the job was not tracked",
        [CONCLUSION_NO_LEAK] = "No leak was found",
    };
    if (answer_leak_count(answer)) {
        GString *text = g_string_new(NULL);
        append_leaks(text, answer->gpu_leaks, " of GPU memory");
        append_leaks(text, answer->leaks, snapshot->gpu ? " of host memory" : "");
        return g_string_free(text, FALSE);
    }
    if (snapshot_is_only_scan(snapshot))
        return g_strdup("What holds the memory");
    bool has_samples = snapshot->totals.samples || (snapshot->gpu && snapshot->gpu->totals.samples);
    bool has_growth =
        answer->conclusion == CONCLUSION_UNEXPLAINED || answer->conclusion == CONCLUSION_SUSPECTED;
    return g_strdup(has_samples || has_growth ? titles[answer->conclusion] : "Nothing was recorded");
}

char *name_leak(const struct leak *leak)
{
    if (leak->point)
        return name_point(leak->point);
    if (leak_holder(leak))
        return g_strdup(leak_holder(leak));
    return g_strdup(leak_is_mainly_resource(leak) ? resource_kind_keys[leak->resource->kind]
                                                  : kind_label(leak->line->key.kind));
}

const char *view_meaning(const struct report_options *options)
{
    static const char *const meanings[][VIEWS] = {
        {"gained and still held", "allocated, freed or not", "held at the peak", NULL},
        {"gained and still held on the GPUs", "allocated on the GPUs, freed or not",
         "held on the GPUs at the peak", "held on the GPUs when memory last ran out"},
    };
    return options->shows_holders ? "held by objects" : meanings[options->shows_gpu][options->view];
}
