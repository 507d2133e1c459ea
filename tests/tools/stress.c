/*
 * Loaded into targets with ctypes: work that notices if a ptrace stop or a code patch has harmed it. Each
 * check returns true if it found nothing wrong.
 */
#include <errno.h>
#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

#define BLOCKS 64

static uint64_t next(uint64_t *state)
{
    *state = *state * 6364136223846793005 + 1442695040888963407;
    return *state >> 33;
}

static unsigned char *allocate(uint64_t form, unsigned char *old, size_t bytes)
{
    if (form % 6 == 0)
        return realloc(old, bytes);
    free(old);
    void *block = NULL;
    switch (form % 6) {
    case 1:
        return calloc(1, bytes);
    case 2:
        return posix_memalign(&block, 64, bytes) == 0 ? block : NULL;
    case 3:
        return memalign(32, bytes);
    default:
        return malloc(bytes);
    }
}

/* Spends most of its time in the allocator, so a stop often finds the thread in the bytes to be patched. */
bool keeps_blocks_intact(uint64_t seed, size_t rounds)
{
    unsigned char *blocks[BLOCKS] = {0};
    bool is_ok = true;
    for (size_t i = 0; i < rounds && is_ok; i++) {
        unsigned char slot = next(&seed) % BLOCKS;
        is_ok = !blocks[slot] || *blocks[slot] == slot;
        errno = EDOM;
        blocks[slot] = allocate(next(&seed), blocks[slot], 1 + next(&seed) % (i % 512 ? 200 : 300000));
        is_ok &= blocks[slot] && errno == EDOM;
        if (blocks[slot])
            *blocks[slot] = slot;
    }
    for (int slot = 0; slot < BLOCKS; slot++)
        free(blocks[slot]);
    return is_ok;
}

static int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static long waits_interrupted;

/*
 * Returns how many calls of epoll_wait() and sigtimedwait() failed with EINTR. The kernel ends them that way
 * after a ptrace stop, unless the tracer lives long enough to restart them.
 */
long interrupted_waits(void)
{
    return __atomic_load_n(&waits_interrupted, __ATOMIC_RELAXED);
}

/* With every signal blocked, nothing may end a wait early. The kernel restarts each kind in its own way. */
bool waits_in_full(int kind, int ms)
{
    sigset_t all, before, during;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    struct timespec time = {ms / 1000, ms % 1000 * 1000000L};
    sigemptyset(&during);
    sigaddset(&during, SIGUSR2);
    int poller = epoll_create1(EPOLL_CLOEXEC);
    int64_t start = now_ms();
    bool is_ok = kind == 0   ? nanosleep(&time, NULL) == 0
                 : kind == 1 ? epoll_wait(poller, &(struct epoll_event){0}, 1, ms) == 0
                 : kind == 2 ? ppoll(NULL, 0, &time, &all) == 0
                 : kind == 3 ? poll(NULL, 0, ms) == 0
                             : sigtimedwait(&during, NULL, &time) < 0 && errno == EAGAIN;
    if (!is_ok && errno == EINTR && (kind == 1 || kind == 4))
        is_ok = __atomic_add_fetch(&waits_interrupted, 1, __ATOMIC_RELAXED);
    else
        is_ok &= now_ms() - start >= ms - 1;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return close(poller) == 0 && is_ok;
}

static long signals_taken;

/* Spins for a while, so that a stop often finds a thread here, with the interrupted address on its stack. */
static void take_signal(int number)
{
    (void)number;
    __atomic_add_fetch(&signals_taken, 1, __ATOMIC_RELAXED);
    for (volatile int spin = 0; spin < 50000; spin++)
        ;
}

bool count_signal(int number)
{
    return sigaction(number, &(struct sigaction){.sa_handler = take_signal, .sa_flags = SA_RESTART}, NULL) ==
           0;
}

long counted_signals(void)
{
    return __atomic_load_n(&signals_taken, __ATOMIC_RELAXED);
}
