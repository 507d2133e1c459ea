/*
 * Parses the times and sizes of the command line. Units may be in any case. Any thread may call these
 * functions.
 */
#pragma once

#include <stdbool.h>

/* Parses a time such as "30", "0.5", "30s", "500ms", "5 min" or "1h30m". Returns false if it is not one. */
bool parse_seconds(const char *text, double *seconds);

/*
 * Parses a size such as "4096", "512k", "512 KiB" or "1.5MB". Every unit is a power of 1024. Returns false if
 * it is not a size.
 */
bool parse_bytes(const char *text, double *bytes);

/* Parses a rate such as "10MiB/min", "5 k/s" or "1G/12h". Returns false if it is not a rate. */
bool parse_rate(const char *text, double *bytes_per_second);
