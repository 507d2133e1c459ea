/* Loaded into targets with ctypes: allocations of known sizes, from threads that Python knows nothing of. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/prctl.h>

#define THREADS_MAX 64

/* Links the blocks and returns the last, so that static analysis does not report the intended leak. */
void *leak(size_t count, size_t bytes)
{
    void *block = NULL;
    for (size_t i = 0; i < count; i++) {
        void **next = malloc(bytes);
        *next = block;
        block = next;
    }
    return block;
}

void churn(size_t count, size_t bytes)
{
    for (size_t i = 0; i < count; i++)
        free(malloc(bytes));
}

/* Each round allocates 10 * `bytes`, of which 3 * `bytes` stay, and frees a block of some other thread's. */
static size_t rounds, bytes;
static void *handed_over;

static void *work(void *kept)
{
    pthread_setname_np(pthread_self(), "native-worker");
    for (size_t i = 0; i < rounds; i++) {
        void **grown = realloc(realloc(NULL, bytes), 3 * bytes);
        *grown = kept;
        kept = grown;
        free(__atomic_exchange_n(&handed_over, calloc(2, bytes), __ATOMIC_ACQ_REL));
        free(aligned_alloc(16, 4 * bytes));
    }
    pthread_setname_np(pthread_self(), "native-exiting");
    return kept;
}

void run_threads(size_t count, size_t rounds_each, size_t unit_bytes)
{
    pthread_t threads[THREADS_MAX];
    rounds = rounds_each;
    bytes = unit_bytes;
    for (size_t i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, work, NULL);
    for (size_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    free(__atomic_exchange_n(&handed_over, NULL, __ATOMIC_ACQ_REL));
}

#define CALLERS 4
#define CALLS 10

static void (*callbacks[2])(void);

/* Between two callbacks this thread has no Python thread state, and allocates 1 MiB. */
static void *call_back(void *kept)
{
    pthread_setname_np(pthread_self(), "native-caller");
    for (int i = 0; i < CALLS; i++) {
        callbacks[0]();
        void **block = malloc(1 << 20);
        *block = kept;
        kept = block;
        callbacks[1]();
    }
    return kept;
}

void call_from_threads(void (*first)(void), void (*second)(void))
{
    pthread_t threads[CALLERS];
    callbacks[0] = first;
    callbacks[1] = second;
    for (int i = 0; i < CALLERS; i++)
        pthread_create(&threads[i], NULL, call_back, NULL);
    for (int i = 0; i < CALLERS; i++)
        pthread_join(threads[i], NULL);
}

/* Fails the system call with this errno from now on; with 0, kills the process for it. */
int forbid_syscall(unsigned number, unsigned cause)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, cause ? SECCOMP_RET_ERRNO | cause : SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof(rules) / sizeof(rules[0]), rules};
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}
