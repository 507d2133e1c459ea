/*
 * Formats sizes, rates, durations, counts and times for people to read. Any thread may call these functions.
 */
#pragma once

#include <stdint.h>

#include <glib.h>

/*
 * A short string that is returned by value, so that nothing needs to be freed. `as_size(n).text` can be a
 * function's argument, but it is valid only until the end of the full expression.
 */
struct short_text {
    char text[48];
};

/* Formats like printf(), and truncates the result to fit. */
struct short_text short_text(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* Formats a size in binary units, to about three digits: "984 MiB", "1.73 GiB". */
struct short_text as_size(double bytes);

/*
 * Formats the margin of error of a size, as in "±14", in the unit that as_size() uses for `bytes`. The text
 * is empty if the margin is under 0.5% of the size.
 */
struct short_text as_error(double error_bytes, double bytes);

/* Formats a rate as in "16.4 MiB/s". A rate under 10 KiB/s is given by the hour, as in "35.0 MiB/h". */
struct short_text as_rate(double bytes_per_second);

/* Formats a duration in the most readable unit: "40 ms", "6 min", "3.5 h". */
struct short_text as_duration(double seconds);

/* Formats a count that is not negative, with thousands separators: "21,000". */
struct short_text as_count(double count);

/*
 * Formats a time in UTC by a g_date_time_format() pattern, and appends a dot, the milliseconds and "Z". The
 * caller frees the result.
 */
char *format_utc_time(int64_t ms_since_epoch, const char *pattern);
