#include "proc/oom_risk.h"

#include <errno.h>
#include <sched.h>
#include <stdatomic.h>

#include "base/blocking.h"
#include "proc/limits.h"

/* The risk is high when the room is less than this, plus what was taken lately, up to the second figure. */
#define MARGIN_BYTES_MIN (4LL << 20)
#define MARGIN_BYTES_MAX (256LL << 20)
/* What is assumed to have been taken before the first reading. */
#define FIRST_FALL_BYTES (64LL << 20)
/* "Lately" is the current window and the one before. */
#define WINDOW_US (G_USEC_PER_SEC / 4)
/* With less room than this, reads run at real-time priority. */
#define NEAR_BYTES (2 * MARGIN_BYTES_MAX)

/* The room is read again before half of it could have gone at 16 GB/s. */
#define FASTEST_BYTES_PER_US 16000LL
#define READING_GAP_US_MIN 250
#define MEMBERSHIP_US G_USEC_PER_SEC
#define WAIT_US 5000
#define GROUPS_MAX 4096

/* The processes that have the same cgroups. */
struct group {
    gint64 due_us, window_us;
    int64_t highest_before, highest_now;
    bool is_high, is_near;
};

struct oom_risk {
    pid_t pid;
    char *cgroups; /* NULL until the first check */
    gint64 cgroups_us;
    _Atomic bool is_near; /* as of the last check */
};

static GMutex lock;
static GHashTable *groups; /* by the text of a /proc/PID/cgroup */

struct oom_risk *oom_risk_new(pid_t pid)
{
    struct oom_risk *risk = g_new0(struct oom_risk, 1);
    risk->pid = pid;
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
    if (!risk->cgroups || now_us - risk->cgroups_us >= MEMBERSHIP_US) {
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

static void note_room(struct group *group, int64_t room, gint64 now_us)
{
    if (now_us - group->window_us >= WINDOW_US) {
        group->highest_before = group->window_us ? group->highest_now : room + FIRST_FALL_BYTES;
        group->highest_now = 0;
        group->window_us = now_us;
    }
    group->highest_now = MAX(group->highest_now, room);
    int64_t fall = MAX(group->highest_before, group->highest_now) - room;
    group->is_high = room < MARGIN_BYTES_MIN + MIN(fall, MARGIN_BYTES_MAX);
    group->is_near = room < NEAR_BYTES;
    group->due_us = now_us + CLAMP(room / 2 / FASTEST_BYTES_PER_US, READING_GAP_US_MIN, WINDOW_US);
}

static bool is_high(struct oom_risk *risk)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&lock);
    gint64 now_us = g_get_monotonic_time();
    struct group *group = group_of(risk, now_us);
    if (now_us >= group->due_us) {
        int64_t room = MIN(bytes_until_oom(risk->pid, risk->cgroups), INT64_MAX / 2);
        note_room(group, room, g_get_monotonic_time());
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
    int cause = errno;
    if (was_raised)
        sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0});
    errno = cause;
}
