/* Figures as people read them. */
#pragma once

#include <stdint.h>

#include <glib.h>

/* A short text by value, so that it can be an argument: as_size(n).text lasts to the end of the statement. */
struct short_text {
    char text[48];
};

struct short_text short_text(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* "984 MiB", "1.73 GiB" */
struct short_text as_size(double bytes);

/* "±14", in the unit that as_size gives `bytes`. Empty if it is too small to matter. */
struct short_text as_error(double error_bytes, double bytes);

/* "16.4 MiB/s", or "35.0 MiB/h" when it is slow. */
struct short_text as_rate(double bytes_per_second);

/* "40 ms", "6 min", "3.5 h" */
struct short_text as_duration(double seconds);

/* "21,000" */
struct short_text as_count(double count);

/* In UTC, as strftime's pattern has it, then the milliseconds and "Z". */
char *format_moment(int64_t ms_since_epoch, const char *pattern);
