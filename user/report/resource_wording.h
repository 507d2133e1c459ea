/*
 * The sentences about resources, limits on counts and cgroups that all the reports share.
 *
 * The caller owns every `char *` that is returned. A sentence can include text from the target, which its
 * writer must escape. Any thread may call these functions.
 */
#pragma once

#include "base/units.h"
#include "profile/snapshot.h"

/* Returns "20 more each second", with a longer unit for a slower pace. */
struct short_text as_pace(double per_second);

/* Describes a resource: "312 files in /dev/shm/run, 20 more each second". */
char *describe_resource(const struct resource *resource);

/* These return constant texts: the label of the creating line, such as "started at", and what to do. */
const char *creating_line_label(const struct resource *resource);
const char *advice_on_resource(const struct resource *resource);

/* Returns what the growing resources have gained outside the job's mappings, in bytes. */
double resources_gain_outside(const struct snapshot *snapshot);

/* Says when the job will reach the limit of this kind, or that it has. The limit must have a forecast
 * otherwise. */
char *describe_count_limit(const struct snapshot *snapshot, enum count_kind kind);

/* Returns a constant label, such as "page tables". */
const char *cgroup_part_label(enum cgroup_part part);

/*
 * Says what has grown in the fullest cgroup, and whether that is only page cache. Returns NULL if there is
 * nothing to add to what the job's own figures say.
 */
char *describe_cgroup(const struct snapshot *snapshot);
