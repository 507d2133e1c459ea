/* Snapshot in, bytes out. The caller checks the stream for errors. */
#pragma once

#include <stdio.h>

#include "profile/snapshot.h"

struct report_options {
    enum view view;
    const char *moment; /* names this snapshot among several in one stream; else NULL */
};

typedef void report_writer(FILE *out, const struct snapshot *snapshot, const struct report_options *options);

/* One line for each stack and kind, root first, as flamegraph.pl reads them. */
report_writer write_folded;

/* The lines that have the most bytes, for a person. */
report_writer write_summary;

/* Appends "name (file.py:LINE)", or a label. */
void append_frame(GString *out, const struct frame *frame);
