/*
 * Renders a snapshot in each output format. A writer only reads its snapshot and keeps no state, so any
 * thread may call it, as long as no other thread changes the snapshot or frees its stacks meanwhile.
 */
#pragma once

#include <assert.h>
#include <stdio.h>

#include "profile/snapshot.h"

/* The size of a terminal whose size is unknown. */
#define SCREEN_ROWS 24
#define SCREEN_COLUMNS 80

/*
 * The time ranges that a reader of the HTML report can choose. They run between two moments: the start, the
 * times of some earlier snapshots, and the end.
 */
struct report_ranges {
    GArray *seconds; /* of double, since the start, for each moment */
    /* Returns what happened between two moments, which the caller frees, or NULL if it cannot be read. It
     * uses the stack table of the report's own snapshot. */
    struct snapshot *(*load)(void *context, unsigned from, unsigned to);
    void *context;
};

struct report_options {
    enum view view;
    bool shows_holders; /* show the holders instead of `view`; the snapshot must have them */
    bool shows_gpu;     /* `view` applies to the snapshot's `gpu`, which must not be NULL */
    const char *moment; /* the timestamp that identifies this snapshot among several in a stream, or NULL */
    unsigned rows;      /* the summary's height; 0 means SCREEN_ROWS, less one row for the prompt */
    unsigned columns;   /* the summary's width; 0 means SCREEN_COLUMNS */
    bool uses_colour;
    bool is_verbose;                    /* the summary includes the breakdown of growth */
    bool is_served;                     /* the HTML page asks its server for newer data */
    const struct report_ranges *ranges; /* NULL if there are no earlier snapshots */
};

/* Returns the part of the snapshot that the view applies to: its GPU memory or its host memory. */
static inline const struct snapshot *shown_part(const struct snapshot *snapshot,
                                                const struct report_options *options)
{
    assert(!options->shows_gpu || snapshot->gpu);
    return options->shows_gpu ? snapshot->gpu : snapshot;
}

/* Writes a snapshot in one format. It reports no failure: the caller checks the stream for errors. */
typedef void report_writer(FILE *out, const struct snapshot *snapshot, const struct report_options *options);

/* Runs a writer and returns its output, which the caller owns. It aborts if memory runs out. */
GBytes *report_render(report_writer *write, const struct snapshot *snapshot,
                      const struct report_options *options);

/* Writes one line for each stack and kind, outermost frame first, as flamegraph.pl expects. */
report_writer write_folded;

/* Writes the leaks and the other verdicts, on one screen unless there are many leaks. For a view other than
 * live, it calls write_ranking() instead. */
report_writer write_summary;

/* Writes a table of the source lines that have the most bytes in the view. */
report_writer write_ranking;

/* These draw the stacks that write_folded() gives. */
report_writer write_svg, write_speedscope;

/* Writes only the data of the HTML page, as JSON. */
report_writer write_page_data;

/* These formats contain every view. The options only choose which view comes first. */
report_writer write_json, write_html, write_pprof;

/* Writes pprof as Go's runtime serves it: host memory only, with just the four sample types of a heap. */
report_writer write_heap_profile;

/* Writes the metrics in Prometheus's text format. It ignores the options. */
report_writer write_metrics;

/*
 * Appends a frame as "name (file.py:LINE)", as "name (library.so)", or as its name alone if it has no file.
 * Semicolons and unprintable bytes are escaped.
 */
void append_frame(GString *out, const struct frame *frame);
