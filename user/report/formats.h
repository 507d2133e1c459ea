/* The output formats, by name and by file name. */
#pragma once

#include "base/error.h"
#include "report/report.h"

struct format {
    const char *name;
    const char *extension;
    report_writer *write;
    bool stands_alone; /* two of them cannot follow each other in one stream */
};

extern const struct format folded_format, summary_format, pprof_format;

/* Both return NULL with an error. */
const struct format *format_named(const char *name, GError **error);
const struct format *format_of_path(const char *path, GError **error);

/* Returns the extension of every format, such as ".pb.gz", with NULL after the last. Main thread only. */
const char *const *format_extensions(void);
