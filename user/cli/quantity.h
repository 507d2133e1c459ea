/* Times and sizes as people type them. */
#pragma once

#include <stdbool.h>

/* "30", "0.5", "30s", "500ms", "5 min", "1h30m" */
bool parse_seconds(const char *text, double *seconds);

/* "4096", "512k", "512 KiB", "1.5MB". Every multiple is a power of 1024. */
bool parse_bytes(const char *text, double *bytes);
