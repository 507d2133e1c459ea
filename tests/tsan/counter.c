/*
 * Checks that ThreadSanitizer still finds races with glib_sync.c linked in. Two threads increment a counter.
 * With the argument "shared" they take one mutex, and with any other argument each takes its own.
 */
#include <glib.h>
#include <stdio.h>

static GMutex mutexes[2];
static int counter;

static gpointer increment(gpointer mutex)
{
    g_mutex_lock(mutex);
    counter++;
    g_mutex_unlock(mutex);
    return NULL;
}

int main(int argc, char **argv)
{
    GThread *thread = g_thread_new("other", increment, &mutexes[0]);
    g_usleep(G_USEC_PER_SEC / 10);
    increment(&mutexes[argc == 2 && g_str_equal(argv[1], "shared") ? 0 : 1]);
    g_thread_join(thread);
    printf("%d\n", counter);
    return 0;
}
