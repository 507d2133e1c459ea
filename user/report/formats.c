#include "report/formats.h"

#include "recording/recording.h"

const struct format folded_format = {"folded", ".folded", .write = write_folded};
const struct format summary_format = {"summary", ".summary", .write = write_summary};
const struct format pprof_format = {"pprof", RECORDING_EXTENSION, write_pprof, true, true};
static const struct format json_format = {"json", ".json", write_json, false, true};
const struct format html_format = {"html", ".html", write_html, true, true};
static const struct format svg_format = {"svg", ".svg", write_svg, true, false};
static const struct format speedscope_format = {"speedscope", ".speedscope.json", write_speedscope, true,
                                                false};

/* An extension must come before a shorter one that it ends with. */
static const struct format *const formats[] = {&folded_format, &summary_format, &speedscope_format,
                                               &json_format,   &html_format,    &svg_format,
                                               &pprof_format};

/*
 * More extensions that imply a format. Those with no format are refused, because folded stacks in a file of
 * such a name would mislead whoever opens it.
 */
static const struct {
    const char *extension;
    const struct format *format;
} other_extensions[] = {
    {".htm", &html_format},
    {".pprof", &pprof_format},
    {".pprof.gz", &pprof_format},
    {".pb", &pprof_format},
    {".png", NULL},
    {".gz", NULL},
};

const struct format *format_named(const char *name, GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
        if (g_ascii_strcasecmp(name, formats[i]->name) == 0)
            return formats[i];
    }
    fail(error, "--format got \"%s\"; give folded, summary, json, html, svg, speedscope or pprof", name);
    return NULL;
}

const struct format *format_of_path(const char *path, GError **error)
{
    g_autofree char *lower = g_ascii_strdown(path, -1);
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
        if (g_str_has_suffix(lower, formats[i]->extension))
            return formats[i];
    }
    for (size_t i = 0; i < G_N_ELEMENTS(other_extensions); i++) {
        if (!g_str_has_suffix(lower, other_extensions[i].extension))
            continue;
        if (!other_extensions[i].format)
            fail(error,
                 "cannot write a %s file; use -o heap.html or -o heap.svg for a picture, or -o heap.pb.gz "
                 "for a recording",
                 other_extensions[i].extension);
        return other_extensions[i].format;
    }
    return &folded_format;
}

const char *const *format_extensions(void)
{
    static const char *extensions[G_N_ELEMENTS(formats) + 1];
    for (size_t i = 0; i < G_N_ELEMENTS(formats) && !extensions[G_N_ELEMENTS(formats) - 1]; i++)
        extensions[i] = formats[i]->extension;
    return extensions;
}
