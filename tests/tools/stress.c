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

/* Holds known values in all that a system call changes: registers, the carry flag, and both ends of the red
 * zone. */
bool keeps_registers(uint64_t rounds);
/* clang-format off */
__asm__(".globl keeps_registers\n.type keeps_registers, @function\n"
        "keeps_registers: push %rbx; mov %rdi, -16(%rsp); movq $77, -8(%rsp); movq $77, -128(%rsp)\n"
        ".irp r, rax, rbx, rcx, rdx, rsi, rdi, r8, r9, r10, r11; mov $77, %\\r; .endr\n"
        "1: stc; .rept 16; nop; .endr; jnc 2f\n"
        ".irp r, %rax, %rbx, %rcx, %rdx, %rsi, %rdi, %r8, %r9, %r10, %r11, -8(%rsp), -128(%rsp)\n"
        "cmpq $77, \\r; jne 2f; .endr\n"
        "decq -16(%rsp); jnz 1b; mov $1, %eax; pop %rbx; ret\n"
        "2: xor %eax, %eax; pop %rbx; ret");
/* clang-format on */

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

#define TRAP_FLAG 0x100

/* The address of `malloc` itself may be that of a stub in the program. */
void *__libc_malloc(size_t bytes);

static int steps_left;
static bool stops_after_return;

/* SIGTSTP is blocked in here, so it stops the thread only at the return. */
static void on_step(int number, siginfo_t *cause, void *context)
{
    (void)number, (void)cause;
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if ((uintptr_t)(registers[REG_RIP] - (greg_t)__libc_malloc - 1) >= 64 || --steps_left)
        return;
    registers[REG_EFL] &= ~TRAP_FLAG;
    raise(stops_after_return ? SIGTSTP : SIGSTOP);
}

/* Single-steps into malloc and stops the process there: in the handler, or once that has returned. */
bool stop_inside_malloc(int steps, bool in_register)
{
    steps_left = steps;
    stops_after_return = in_register;
    struct sigaction action = {.sa_sigaction = on_step, .sa_flags = SA_SIGINFO};
    sigaddset(&action.sa_mask, SIGTSTP);
    /* SIGTSTP does nothing to an orphaned process group, and this one has a parent outside it. */
    if (setpgid(0, 0) != 0 || sigaction(SIGTRAP, &action, NULL) != 0)
        return false;
    __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() | TRAP_FLAG);
    void *block = malloc(1000);
    bool is_ok = block && malloc_usable_size(block) - 1000 < 32;
    free(block);
    return is_ok && !steps_left;
}
