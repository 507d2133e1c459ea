#include "collect/lock.h"

static GMutex lock;
/* A waiting thread holds this mutex, so that a busy event thread cannot retake the lock ahead of it. */
static GMutex next_in_line;

bool collect_lock(void)
{
    g_assert(!blocking_is_forbidden);
    g_mutex_lock(&next_in_line);
    g_mutex_lock(&lock);
    g_mutex_unlock(&next_in_line);
    blocking_is_forbidden = true;
    return true;
}

bool collect_unlock(void)
{
    assert_collect_locked();
    blocking_is_forbidden = false;
    g_mutex_unlock(&lock);
    return true;
}

void collect_lock_at_exit(const bool *scope G_GNUC_UNUSED)
{
    collect_lock();
}

void collect_unlock_at_exit(const bool *scope G_GNUC_UNUSED)
{
    collect_unlock();
}
