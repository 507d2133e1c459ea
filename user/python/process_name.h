/* What a person would call a process, from its command line. */
#pragma once

#include <glib.h>

/* The script or module that Python was given, or else the program. */
char *program_name(char *const *arguments);

/* What multiprocessing started it as, such as "worker"; NULL if it did not. */
const char *multiprocessing_role(char *const *arguments);
