/* Snapshot in, bytes out. The caller checks the stream for errors. */
#pragma once

#include <stdio.h>

#include "profile/snapshot.h"

#define SCREEN_ROWS 24

struct report_options {
    enum view view;
    bool shows_holders; /* in place of the view; the snapshot must have them */
    bool shows_gpu;     /* the view is of the snapshot's `gpu`, which it must have */
    const char *moment; /* names this snapshot among several in one stream; else NULL */
    unsigned rows;      /* that the summary may fill; 0 for SCREEN_ROWS, less one for the prompt */
    bool uses_colour;
};

static inline const struct snapshot *shown_part(const struct snapshot *snapshot,
                                                const struct report_options *options)
{
    return options->shows_gpu ? snapshot->gpu : snapshot;
}

typedef void report_writer(FILE *out, const struct snapshot *snapshot, const struct report_options *options);

/* All that the writer writes, in memory. */
GBytes *report_render(report_writer *write, const struct snapshot *snapshot,
                      const struct report_options *options);

/* One line for each stack and kind, root first, as flamegraph.pl reads them. */
report_writer write_folded;

/* The verdicts, on one screen. For a view other than live, the same as write_ranking. */
report_writer write_summary;

/* The lines that have the most bytes in the view. */
report_writer write_ranking;

/* These hold every view. */
report_writer write_json, write_html, write_pprof;

/* pprof as Go's runtime serves it: the four heap types of host memory, and nothing else. */
report_writer write_heap_profile;

/* Prometheus's text format. */
report_writer write_metrics;

/* Appends the roots that come before a chain's text, each with its ";". */
void append_path_roots(GString *out, const struct snapshot *snapshot, const struct reference_path *path);

/* The leaf over the part of a chain's bytes that the first scan did not find. */
#define GAINED_FRAME "[gained]"

/* Appends "name (file.py:LINE)", "name (library.so)", or a label. */
void append_frame(GString *out, const struct frame *frame);
