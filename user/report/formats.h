/*
 * The table of output formats, with lookup by name and by file extension. The formats are static, so nobody
 * frees them. Only the main thread calls this module.
 */
#pragma once

#include "base/error.h"
#include "report/report.h"

struct format {
    const char *name;      /* as given to --format */
    const char *extension; /* with its leading dot */
    report_writer *write;
    bool needs_own_file; /* two snapshots in this format cannot follow each other in one stream */
    bool has_every_view;
};

extern const struct format folded_format, summary_format, html_format, pprof_format;

/* Returns the format that has this name, in any case. Returns NULL and sets `error` if there is none. */
const struct format *format_named(const char *name, GError **error);

/*
 * Returns the format that a file's extension implies, or folded stacks if the extension is unknown. Returns
 * NULL and sets `error` for a well-known extension that pyheapbpf cannot write, such as ".png".
 */
const struct format *format_of_path(const char *path, GError **error);

/* Returns a static array of every format's extension, such as ".pb.gz", with NULL after the last. */
const char *const *format_extensions(void);
