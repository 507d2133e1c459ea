/* The system call stub for x86-64: its code, its stack frame, and the register changes that run it. */
#include "arch/syscall_stub.h"

#include <assert.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>

#include "arch/common.h"
#include "arch/x86/restart_codes.h"

#define RED_ZONE_BYTES 128
#define SYSCALL_BYTES 2
/* The value of `close_result` until the stub has made its last call. No close() returns it. */
#define IN_PROGRESS 0x756e646572776179
/*
 * After its calls, the stub waits this long for the profiler to stop the thread again, and then resumes the
 * thread's own code. It waits in ppoll(), which does not overwrite the kernel's restart block of an
 * interrupted call.
 */
#define WAIT_NS 50000000

/*
 * The stub pops this frame from the thread's stack. It lies below the red zone, where a signal frame would
 * go.
 */
struct stub_frame {
    struct system_call calls[SYSCALL_BATCH_MAX]; /* the batch fills the last `count` of these */
    uint64_t close_number, close_result;
    uint64_t wait[5], unblock[5]; /* the number and the arguments of ppoll() and of rt_sigprocmask() */
    uint64_t rax, rbx, rcx, rdx, rsi, rdi, r8, r9, r10, r11, flags, rip;
    uint64_t mask; /* the thread's own signal mask */
    struct timespec wait_time;
    char name[24];
};

/*
 * The stub's final `ret` pops this many more bytes, the rest of the frame and the red zone, to restore rsp.
 */
#define SKIPPED_BYTES 176
G_STATIC_ASSERT(SKIPPED_BYTES ==
                sizeof(struct stub_frame) - offsetof(struct stub_frame, mask) + RED_ZONE_BYTES);

/*
 * The stub starts with the registers set for memfd_create(), rsp at the first call of the batch, and rbx at
 * the end of the batch. It makes the calls until one fails, closes the memfd, waits, restores the signal mask
 * and the registers, and returns to the thread's own code.
 */
/* clang-format off */
__asm__(".pushsection .rodata\n"
        ".globl syscall_stub_code; .hidden syscall_stub_code\n"
        "syscall_stub_code: syscall; mov %rax, %r8\n"
        "1: cmp %rbx, %rsp; jae 2f\n"
        "pop %rax; pop %rdi; pop %rsi; pop %rdx; pop %r10; pop %r9; syscall; mov %rax, (%rsp); pop %rcx\n"
        "test %rax, %rax; jns 1b\n"
        "2: mov %rbx, %rsp\n"
        "pop %rax; mov %r8, %rdi; syscall; mov %rax, (%rsp); pop %rcx\n"
        ".rept 2; pop %rax; pop %rdi; pop %rsi; pop %rdx; pop %r10; syscall; .endr\n"
        "pop %rax; pop %rbx; pop %rcx; pop %rdx; pop %rsi; pop %rdi; pop %r8; pop %r9; pop %r10; pop %r11\n"
        "popfq; ret $" G_STRINGIFY(SKIPPED_BYTES) "\n"
        ".org syscall_stub_code + " G_STRINGIFY(SYSCALL_STUB_BYTES) ", 0xcc\n"
        ".popsection");
/* clang-format on */

struct syscall_stub {
    const struct process *process;
    pid_t tid;
    uint64_t address;
    struct user_regs_struct saved;
    uint64_t mask;  /* the thread's own signal mask */
    uint64_t frame; /* the address of the struct stub_frame in the target */
};

#define IN_FRAME(stub, member) ((stub)->frame + offsetof(struct stub_frame, member))

static uint64_t first_call(const struct syscall_stub *stub, const struct syscall_batch *batch)
{
    return IN_FRAME(stub, close_number) - batch->count * sizeof(struct system_call);
}

/*
 * If the stop interrupted a system call, makes the stub return to the `syscall` instruction, so that the call
 * restarts. The kernel does the same when no signal handler runs.
 */
static void rewind_system_call(struct stub_frame *frame, int64_t number)
{
    int64_t code = -(int64_t)frame->rax;
    if (number < 0 || (code != ERESTARTSYS && code != ERESTARTNOINTR && code != ERESTARTNOHAND &&
                       code != ERESTART_RESTARTBLOCK))
        return;
    frame->rax = code == ERESTART_RESTARTBLOCK ? SYS_restart_syscall : number;
    frame->rip -= SYSCALL_BYTES;
}

static bool write_frame(struct syscall_stub *stub, const struct syscall_batch *batch)
{
    struct user_regs_struct *saved = &stub->saved;
    pid_t tid = stub->tid;
    if (ptrace(PTRACE_GETREGS, tid, 0, saved) != 0 ||
        ptrace(PTRACE_GETSIGMASK, tid, sizeof(stub->mask), &stub->mask) != 0 ||
        is_in_restartable_sequence(stub->process, tid, saved->rip))
        return false;
    stub->frame = saved->rsp - RED_ZONE_BYTES - sizeof(struct stub_frame);
    struct stub_frame frame = {
        .close_number = SYS_close,
        IN_PROGRESS,
        {SYS_ppoll, 0, 0, IN_FRAME(stub, wait_time), 0},
        {SYS_rt_sigprocmask, SIG_SETMASK, IN_FRAME(stub, mask), 0, sizeof(frame.mask)},
        saved->rax,
        saved->rbx,
        saved->rcx,
        saved->rdx,
        saved->rsi,
        saved->rdi,
        saved->r8,
        saved->r9,
        saved->r10,
        saved->r11,
        saved->eflags,
        saved->rip,
        stub->mask,
        .wait_time = {0, WAIT_NS},
    };
    memcpy(frame.calls + SYSCALL_BATCH_MAX - batch->count, batch->calls,
           batch->count * sizeof(batch->calls[0]));
    g_strlcpy(frame.name, batch->memfd_name ? batch->memfd_name : "", sizeof(frame.name));
    rewind_system_call(&frame, (int64_t)saved->orig_rax);
    /*
     * Unlike ptrace, process_vm_writev() respects page protections, so it cannot write to the stack's guard
     * page.
     */
    struct iovec local = {&frame, sizeof(frame)}, remote = {(void *)stub->frame, sizeof(frame)};
    return process_vm_writev(tid, &local, 1, &remote, 1, 0) == sizeof(frame);
}

struct syscall_stub *syscall_stub_new(const struct process *process, pid_t tid, uint64_t address,
                                      const struct syscall_batch *batch)
{
    assert(batch->count <= SYSCALL_BATCH_MAX);
    struct syscall_stub stub = {process, tid, .address = address};
    return write_frame(&stub, batch) ? g_memdup2(&stub, sizeof(stub)) : NULL;
}

void syscall_stub_free(struct syscall_stub *stub)
{
    g_free(stub);
}

/* All signals are blocked while the stub runs, so they stay pending and no handler runs on its frame. */
bool syscall_stub_start(const struct syscall_stub *stub, const struct syscall_batch *batch)
{
    struct user_regs_struct registers = stub->saved;
    registers.rip = stub->address;
    registers.rsp = first_call(stub, batch);
    registers.rbx = IN_FRAME(stub, close_number);
    registers.orig_rax = -1;
    /* If no memfd is wanted, the first call is close(-1), which does nothing. */
    registers.rax = batch->memfd_name ? SYS_memfd_create : SYS_close;
    registers.rdi = batch->memfd_name ? IN_FRAME(stub, name) : UINT64_MAX;
    registers.rsi = MFD_CLOEXEC | MFD_ALLOW_SEALING;
    pid_t tid = stub->tid;
    return ptrace(PTRACE_SETREGS, tid, 0, &registers) == 0 &&
           ptrace(PTRACE_SETSIGMASK, tid, sizeof(uint64_t), &(uint64_t){UINT64_MAX}) == 0;
}

bool syscall_stub_is_done(const void *context)
{
    const struct syscall_stub *stub = context;
    return process_read_word(stub->process, IN_FRAME(stub, close_result)) != IN_PROGRESS;
}

bool syscall_stub_finish(const struct syscall_stub *stub, struct syscall_batch *batch)
{
    struct user_regs_struct registers;
    pid_t tid = stub->tid;
    if (ptrace(PTRACE_GETREGS, tid, 0, &registers) != 0 ||
        registers.rip - stub->address >= SYSCALL_STUB_BYTES)
        return false;
    process_read(stub->process, first_call(stub, batch), batch->calls,
                 batch->count * sizeof(batch->calls[0]));
    batch->memfd_errno = batch->memfd_name && (int64_t)registers.r8 < 0 ? -(int)registers.r8 : 0;
    for (batch->succeeded = 0; batch->succeeded < batch->count && batch->calls[batch->succeeded].result >= 0;)
        batch->succeeded++;
    /*
     * The thread is stopped in the kernel's signal code, which restarts an interrupted call once the saved
     * registers are back.
     */
    return ptrace(PTRACE_SETSIGMASK, tid, sizeof(stub->mask), &stub->mask) == 0 &&
           ptrace(PTRACE_SETREGS, tid, 0, &stub->saved) == 0;
}
