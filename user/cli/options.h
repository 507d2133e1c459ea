/* The command line. */
#pragma once

#include "base/log.h"
#include "capture/capture.h"
#include "cli/address.h"
#include "report/formats.h"

enum action {
    ACTION_PROFILE,
    ACTION_SCAN,
    ACTION_REPORT,
    ACTION_DETACH,
    ACTION_DOCTOR,
};

struct options {
    enum action action;
    bool wants_help, wants_version;
    enum log_level log_level;                  /* from -v and -vv */
    GPtrArray *recordings, *bases;             /* paths, for a report */
    GArray *pids;                              /* of pid_t; empty when launching, and with --cgroup */
    char *const *command;                      /* NULL when attaching */
    double duration_seconds, interval_seconds; /* 0 if not given */
    const char *output;                        /* NULL for stdout */
    uint64_t keep_bytes;                       /* 0 for no limit */
    struct address listen;                     /* of length 0 if not given */
    const struct format *format;
    enum view view;
    bool shows_holders; /* and then `view` is VIEW_LIVE */
    bool shows_gpu;     /* `view` is of the GPUs */
    bool has_view;      /* from --view */
    struct capture_settings settings;
};

/* The options point into argv. */
bool options_parse(struct options *options, int argc, char *const *argv, GError **error);
void options_clear(struct options *options);
