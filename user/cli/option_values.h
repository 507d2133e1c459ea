/*
 * Parses the value of each option that has a form of its own. A function returns false and sets `error`,
 * which names the option and gives examples, if the value is wrong. Any thread may call these functions.
 */
#pragma once

#include <stdint.h>

#include "base/error.h"

#define SHORTEST_DURATION_SECONDS 0.001
#define SHORTEST_INTERVAL_SECONDS 0.1

/* Appends to an array of pid_t. */
bool parse_pids(const char *text, GArray *pids, GError **error);

/* Puts copies of the names at the start of the array. */
bool parse_packages(const char *text, GPtrArray *packages, GError **error);

/* Gives 0 for "off". */
bool parse_slowdown(const char *text, double *max_slowdown, GError **error);

bool parse_time(const char *flag, const char *text, double shortest, double *seconds, GError **error);
bool parse_sample(const char *text, uint32_t *interval, GError **error);
bool parse_keep(const char *text, uint64_t *keep_bytes, GError **error);
bool parse_leak_rate(const char *text, double *bytes_per_second, GError **error);
bool parse_peak(const char *text, double *bytes, GError **error);
