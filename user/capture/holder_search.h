/*
 * Finds what keeps a job's memory while the capture runs. It decides when to scan everything and when only
 * the user's variables, follows the lengths of growing containers between the scans, has their keeping lines
 * sought, and adds all of that to snapshots. Only the main thread calls it.
 */
#pragma once

#include "capture/capture.h"
#include "capture/scanner.h"

struct holder_search_settings {
    bool merges_workers;
    /*
     * If set, every whole scan covers all processes, and starts only when holder_search_scan() is called.
     * Otherwise scans start by themselves, and take an ever smaller share of the time.
     */
    bool is_on_demand;
    double duration_seconds; /* of the run, or 0 if that is not known */
};

struct holder_search;

/* Starts the first scan. The capture must have attached, with `has_watchpoints`, and must outlive the result.
 */
struct holder_search *holder_search_new(struct capture *capture, struct holder_search_settings settings);
/* Cancels a scan that is running, and disarms all watchpoints. Accepts NULL. */
void holder_search_free(struct holder_search *search);

/* Returns whether any scan has started and has not been collected. */
bool holder_search_is_scanning(const struct holder_search *search);

/* Returns the scanner of the whole scans, which the search owns. */
struct scanner *holder_search_scanner(const struct holder_search *search);

/* Does whatever is due, and returns whether a whole scan has just finished. Call it a few times a second. */
bool holder_search_poll(struct holder_search *search);

/* Starts a whole scan; none may be running. */
void holder_search_scan(struct holder_search *search);

/* Disarms all watchpoints, and starts no more scans by itself. Call it just before the last snapshot. */
void holder_search_stop(struct holder_search *search);

/* Returns whether a scan that is running has a chance to end soon, and would change the result. */
bool holder_search_is_worth_waiting(const struct holder_search *search);

/* Gives a snapshot the holders and accumulation points that are known so far. */
void holder_search_fill(struct holder_search *search, struct snapshot *snapshot);

/* Marks the frames that the search refers to. No scan may be running. */
void holder_search_mark(const struct holder_search *search, struct marks *marks);
