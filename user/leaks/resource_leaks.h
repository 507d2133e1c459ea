/*
 * Joins the resources that grow with the other evidence of the same leak. Like leaks.h, these functions use
 * nothing but the snapshot, and any thread may call them.
 */
#pragma once

#include "leaks/leak.h"

/*
 * These add each growing resource to the leak of its holder or its line, or to a new one. The first comes
 * after the points have been added. The second is for tmpfs files that the job has mapped, and comes after
 * the lines too, because those may have counted the same pages.
 */
void add_resource_leaks(const struct snapshot *snapshot, GArray *leaks);
void add_mapped_file_leaks(const struct snapshot *snapshot, GArray *leaks);

/* These return whether a point or a line grows only because the number of threads or child processes does. */
bool point_is_part_of_tasks(const struct snapshot *snapshot, const struct accumulation *point);
bool line_is_part_of_tasks(const struct snapshot *snapshot, const struct line *line);

/*
 * Returns whether threads allocate the line's blocks, and it gains about one for each thread that is added.
 * That links the two before a scan has seen the threads' variables. `threads` may be NULL.
 */
bool line_has_block_for_each_thread(const struct snapshot *snapshot, const struct line *line,
                                    const struct resource *threads);
