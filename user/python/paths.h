/* Short names for source files, from the text of their paths alone. */
#pragma once

#include <stdbool.h>

#include <glib.h>

/* The directories that a job's own files are named from: its script's, then its working directory. */
GStrv source_roots(const char *working_directory, char *const *arguments);

/* A library's file is named as it is imported, the user's from a root. Any other keeps its whole path. */
char *shorten_path(char *const *roots, const char *path, bool *in_library);
