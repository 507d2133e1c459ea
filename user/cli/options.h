/* Parses and validates the command line. Only the main thread calls this module. */
#pragma once

#include "base/log.h"
#include "capture/capture.h"
#include "cli/address.h"
#include "cli/check.h"
#include "report/formats.h"

enum action {
    ACTION_PROFILE,
    ACTION_SCAN, /* --view holders without -d or -i */
    ACTION_REPORT,
    ACTION_DETACH,
    ACTION_DOCTOR,
    ACTION_PS,
    ACTION_TOP, /* only with --help; otherwise it becomes ACTION_PROFILE or ACTION_REPORT, with `has_top` */
};

struct options {
    enum action action;
    bool wants_help, wants_version;
    enum log_level log_level;                  /* from -v and -vv */
    GPtrArray *recordings, *bases;             /* the paths that `report` was given, and those of --base */
    GPtrArray *own_packages;                   /* the names of --mine, with NULL after the last */
    GArray *pids;                              /* of pid_t; empty when launching, and with --cgroup */
    char *const *command;                      /* the command to launch; NULL when attaching */
    double duration_seconds, interval_seconds; /* 0 if not given */
    const char *output;                        /* the path of -o; NULL for stdout */
    uint64_t keep_bytes;                       /* 0 for no limit */
    struct address listen;                     /* its length is 0 without --listen */
    const struct format *format;
    enum view view;
    bool shows_holders;     /* --view holders; `view` is then VIEW_LIVE */
    bool shows_gpu;         /* `view` applies to GPU memory */
    bool scans;             /* the job's objects are scanned for holders */
    bool forbids_scans;     /* --no-scan */
    bool has_view;          /* the user gave --view */
    bool has_top;           /* the result is shown in the full-screen view */
    double refresh_seconds; /* of that view; 0 if not given */
    double warm_up_seconds;
    struct limits limits;
    struct capture_settings settings;
};

/*
 * Fills in `options`, which then points into `argv`. Returns false and sets `error` if the command line is
 * wrong. The caller must call options_clear() in either case. It uses getopt's global state, so it can be
 * called only once.
 */
bool options_parse(struct options *options, int argc, char *const *argv, GError **error);

/* Frees what `options` owns, but not the struct itself. */
void options_clear(struct options *options);

/* Returns how long the job is to be watched after its warm-up, or 0 if no duration was given. */
static inline double watched_seconds(const struct options *options)
{
    return options->duration_seconds ? options->duration_seconds - options->warm_up_seconds : 0;
}
