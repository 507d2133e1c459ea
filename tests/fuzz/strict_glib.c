/*
 * Makes a warning from GLib fail the fuzzer. GLib's own fatal warnings end in a trap, after which libFuzzer
 * does not save the input, so this handler aborts instead.
 */
#include "fuzz.h"

static void stop(const char *domain G_GNUC_UNUSED, GLogLevelFlags level, const char *message,
                 gpointer data G_GNUC_UNUSED)
{
    fprintf(stderr, "%s\n", message);
    require(!(level & (G_LOG_LEVEL_ERROR | G_LOG_LEVEL_CRITICAL | G_LOG_LEVEL_WARNING)));
}

__attribute__((constructor)) static void be_strict(void)
{
    g_log_set_default_handler(stop, NULL);
}
