/* The collector's fields. Only the modules that other folders call use them. */
#pragma once

#include "collect/attach_thread.h"
#include "collect/event_thread.h"
#include "collect/process_list.h"
#include "ledger/job_size.h"

/* The job, the recorder and the event thread's functions need the collect lock. The rest is the main
 * thread's.
 */
struct collector {
    struct job_context context;
    struct job *job;
    struct event_thread *events;
    struct attach_thread *attacher;
    struct linecache *linecache;
    struct process_list *process_list;
    bool follows_children;
    gint64 started_us;

    /* What the page polls have found. */
    struct job_size baseline;
    struct growth_breakdown breakdown;
    gint64 baseline_us, pages_polled_us; /* the second is 0 until the baseline has been taken */
};
