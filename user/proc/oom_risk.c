#include "proc/oom_risk.h"

#include <errno.h>
#include <sched.h>
#include <stdatomic.h>

#include "base/blocking.h"
#include "proc/limits.h"

/*
 * The risk is high when the headroom is less than MARGIN_BYTES_MIN plus its recent drop. At most
 * MARGIN_BYTES_MAX of the drop counts.
 */
#define MARGIN_BYTES_MIN (4LL << 20)
#define MARGIN_BYTES_MAX (256LL << 20)
/* The recent drop that is assumed at the first check, when there is no history. */
#define INITIAL_DROP_BYTES (64LL << 20)
/* The recent drop is measured from the highest headroom in the current window and the one before. */
#define WINDOW_US (G_USEC_PER_SEC / 4)
/* With less headroom than this, reads run at real-time priority. */
#define NEAR_BYTES (2 * MARGIN_BYTES_MAX)

/* The headroom is checked again before a job that allocates 16 GB/s could have used half of it. */
#define FASTEST_BYTES_PER_US 16000LL
#define CHECK_INTERVAL_US_MIN 250
#define CGROUP_REREAD_US G_USEC_PER_SEC
#define WAIT_US 5000
#define GROUPS_MAX 4096

/* The state shared by all processes that are in the same cgroups, and so have the same headroom. */
struct group {
    gint64 due_us;                       /* when to check the headroom again */
    gint64 window_us;                    /* when the current window began */
    int64_t highest_before, highest_now; /* the most headroom, in bytes, in each of the two windows */
    bool is_high, is_near;
};

struct oom_risk {
    pid_t pid;
    char *cgroups;        /* the text of /proc/PID/cgroup, or NULL until the first check */
    gint64 cgroups_us;    /* when that was read */
    _Atomic bool is_near; /* as of the last check; true before the first */
};

/* Protects `groups`, and the `cgroups` and `cgroups_us` of every struct oom_risk. */
static GMutex lock;
static GHashTable *groups; /* from the text of a /proc/PID/cgroup to its struct group */

struct oom_risk *oom_risk_new(pid_t pid)
{
    struct oom_risk *risk = g_new0(struct oom_risk, 1);
    risk->pid = pid;
    risk->is_near = true;
    return risk;
}

void oom_risk_free(struct oom_risk *risk)
{
    if (risk)
        g_free(risk->cgroups);
    g_free(risk);
}

static struct group *group_of(struct oom_risk *risk, gint64 now_us)
{
    if (!risk->cgroups || now_us - risk->cgroups_us >= CGROUP_REREAD_US) {
        g_autofree char *path = g_strdup_printf("/proc/%d/cgroup", risk->pid);
        g_free(risk->cgroups);
        if (!g_file_get_contents(path, &risk->cgroups, NULL, NULL))
            risk->cgroups = g_strdup("");
        risk->cgroups_us = now_us;
    }
    if (!groups)
        groups = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    struct group *group = g_hash_table_lookup(groups, risk->cgroups);
    if (group)
        return group;
    if (g_hash_table_size(groups) >= GROUPS_MAX)
        g_hash_table_remove_all(groups);
    group = g_new0(struct group, 1);
    g_hash_table_insert(groups, g_strdup(risk->cgroups), group);
    return group;
}

static void record_headroom(struct group *group, int64_t headroom, gint64 now_us)
{
    if (now_us - group->window_us >= WINDOW_US) {
        group->highest_before = group->window_us ? group->highest_now : headroom + INITIAL_DROP_BYTES;
        group->highest_now = 0;
        group->window_us = now_us;
    }
    group->highest_now = MAX(group->highest_now, headroom);
    int64_t drop = MAX(group->highest_before, group->highest_now) - headroom;
    group->is_high = headroom < MARGIN_BYTES_MIN + MIN(drop, MARGIN_BYTES_MAX);
    group->is_near = headroom < NEAR_BYTES;
    group->due_us = now_us + CLAMP(headroom / 2 / FASTEST_BYTES_PER_US, CHECK_INTERVAL_US_MIN, WINDOW_US);
}

static bool is_high(struct oom_risk *risk)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&lock);
    gint64 now_us = g_get_monotonic_time();
    struct group *group = group_of(risk, now_us);
    if (now_us >= group->due_us) {
        int64_t headroom = MIN(bytes_until_oom(risk->pid, risk->cgroups), INT64_MAX / 2);
        record_headroom(group, headroom, g_get_monotonic_time());
    }
    risk->is_near = group->is_near;
    return group->is_high;
}

bool oom_risk_await_low(struct oom_risk *risk, gint64 timeout_us)
{
    for (gint64 waited_us = 0; is_high(risk); waited_us += WAIT_US) {
        if (waited_us >= timeout_us)
            return false;
        assert_may_block();
        g_usleep(WAIT_US);
    }
    return true;
}

bool oom_risk_begin_read(const struct oom_risk *risk)
{
    return risk->is_near && sched_getscheduler(0) == SCHED_OTHER &&
           sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1}) == 0;
}

void oom_risk_end_read(bool was_raised)
{
    int saved_errno = errno;
    if (was_raised)
        sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0});
    errno = saved_errno;
}
