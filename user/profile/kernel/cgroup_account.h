/*
 * What a memory cgroup of the job has counted over time. A list of them is a GArray of struct cgroup_account.
 * One thread at a time may change it.
 */
#pragma once

#include "base/cgroup_usage.h"
#include "profile/schema.h"
#include "profile/series.h"

/* A snapshot has the accounts of at most this many cgroups, the fullest first. */
#define CGROUP_ACCOUNTS_MAX 32

/* Frozen keys; see keys.c. */
extern const char *const cgroup_part_keys[CGROUP_PARTS];

struct cgroup_account {
    const char *host, *directory;
    int64_t id, version;
    int64_t limit_bytes; /* 0 if it has no limit */
    bool is_shared;      /* processes outside the job use more than a little of it */
    int64_t job_bytes;   /* the job's part of what cannot be reclaimed; an estimate if the cgroup is shared */
    GArray *parts[CGROUP_PARTS]; /* series; NULL for a part that this cgroup does not count */
};

extern const struct schema_field cgroup_account_schema[];

/* Returns an empty list, which frees its elements' series. The caller unrefs it. */
GArray *cgroup_accounts_new(void);

static inline struct cgroup_account *cgroup_account_at(const GArray *list, guint index)
{
    return &g_array_index(list, struct cgroup_account, index);
}

/* These return a part's latest size, and its gain over the whole time. Both are 0 if it is not counted. */
int64_t cgroup_part_bytes(const struct cgroup_account *account, enum cgroup_part part);
int64_t cgroup_part_gain(const struct cgroup_account *account, enum cgroup_part part);

/*
 * Appends a copy, with its series `shift_ms` later and its texts in `texts`. If the list has that cgroup
 * already, this only adds to the job's part of it.
 */
void cgroup_accounts_add(GArray *list, const struct cgroup_account *more, int64_t shift_ms,
                         GStringChunk *texts);

/* Sorts the list, the fullest first, and drops those beyond CGROUP_ACCOUNTS_MAX. */
void cgroup_accounts_rank(GArray *list);

/* Makes the series start at the time `from_ms`. */
void cgroup_accounts_rebase(GArray *list, int64_t from_ms);
