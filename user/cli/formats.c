#include "cli/formats.h"

const struct format folded_format = {"folded", ".folded", write_folded};
const struct format summary_format = {"summary", ".summary", write_summary};

static const struct format *const formats[] = {&folded_format, &summary_format};

/* A file of this name that held folded stacks would mislead whoever opens it. */
static const char *const foreign_extensions[] = {".svg", ".png", ".json", ".html", ".pb", ".pprof", ".gz"};

const struct format *format_named(const char *name, GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
        if (g_ascii_strcasecmp(name, formats[i]->name) == 0)
            return formats[i];
    }
    fail(error, "--format got \"%s\"; give folded or summary", name);
    return NULL;
}

const struct format *format_of_path(const char *path, GError **error)
{
    g_autofree char *lower = g_ascii_strdown(path, -1);
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
        if (g_str_has_suffix(lower, formats[i]->extension))
            return formats[i];
    }
    for (size_t i = 0; i < G_N_ELEMENTS(foreign_extensions); i++) {
        if (g_str_has_suffix(lower, foreign_extensions[i])) {
            fail(error, "cannot write a %s file; use -o heap.folded, and flamegraph.pl to draw it",
                 foreign_extensions[i]);
            return NULL;
        }
    }
    return &folded_format;
}
