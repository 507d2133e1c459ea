/* Text from the target is untrusted: it may hold terminal escapes, line breaks, separators or invalid UTF-8.
 */
#pragma once

#include <stdint.h>

#include <glib.h>

/* Appends `text` as one line of valid UTF-8, with \xNN for each byte that is unprintable or in `separators`.
 */
void append_printable(GString *out, const char *text, const char *separators);

/* "1.5 MiB" */
char *format_bytes(uint64_t bytes);
