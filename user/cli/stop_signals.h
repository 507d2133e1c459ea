/*
 * The signals that ask the profiler to write its result, detach and exit. Only the main thread calls this
 * module.
 */
#pragma once

#include <stdbool.h>

/* Returns whether this signal asks the profiler to stop. SIGHUP does not if it is ignored, as under nohup. */
bool is_stop_signal(int number);

/* Installs handlers that only count the stop signals, for the times when no event loop handles them. */
void stop_signals_catch(void);

/* Returns how many signals those handlers have counted. */
unsigned stop_signals_count(void);
