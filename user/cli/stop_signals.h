/* The signals that ask the profiler to stop, with its result written and nothing left in the target. */
#pragma once

#include <stdbool.h>

/* SIGHUP is not one under nohup, which has set it to be ignored. */
bool is_stop_signal(int number);

/* For the time outside the event loop. From this call on, such a signal is only counted. */
void stop_signals_catch(void);
unsigned stop_signals_count(void);
