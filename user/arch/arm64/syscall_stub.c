/*
 * The system call stub for arm64: its code, its stack frame, and the register changes that run it.
 *
 * No instruction can jump to an address without leaving it in a register. So if the profiler does not restore
 * the thread's registers in time, the stub restores them all with rt_sigreturn(), from a signal frame.
 */
#include "arch/syscall_stub.h"

#include <assert.h>
#include <elf.h>
#include <linux/futex.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "arch/arm64/threads.h"

/* The value of `close_result` until the stub has made its last call. No close() returns it. */
#define IN_PROGRESS 0x756e646572776179
/* After its calls, the stub waits this long for the profiler to stop the thread again. */
#define WAIT_NS 50000000
/* A timed wait may begin again if it is no longer than this. */
#define REPEATED_WAIT_NS_MAX 100000000
/* rt_sigreturn() leaves the alternate signal stack as it is, if the frame's flags for that are invalid. */
#define INVALID_STACK_FLAGS 0x7fff
#define STACK_ALIGNMENT 16ULL
#define BRANCH_TYPE_BITS (3ULL << 10)

/* The register sets of SVE and of SME's streaming mode, and the flag that says that a set's registers are in
 * use. */
#define SET_SVE 0x405
#define SET_STREAMING_SVE 0x40b
#define SVE_IS_LIVE 1

/* The kernel's struct user_sve_header, and then the registers. Those have the same layout in a signal frame.
 */
struct sve_state {
    uint32_t size, max_size;
    uint16_t vector_bytes, max_vector_bytes, flags, reserved;
    uint8_t registers[sizeof(((mcontext_t *)NULL)->__reserved)];
};

/* The stub's stack pointer is at the start of this frame, which begins as the kernel's struct rt_sigframe. */
struct stub_frame {
    siginfo_t cause;
    ucontext_t context;
    struct system_call calls[SYSCALL_BATCH_MAX]; /* the batch fills the last `count` of these */
    uint64_t close_result;
    struct timespec wait_time;
    char name[24];
};

G_STATIC_ASSERT(sizeof(struct system_call) == 56 && offsetof(struct system_call, result) == 48);

/*
 * The stub starts with the registers set for memfd_create(), x19 at the first call of the batch, and x20 at
 * `close_result`. It makes the calls until one fails, closes the memfd, waits in ppoll(), and returns.
 */
/* clang-format off */
__asm__(".pushsection .rodata\n"
        ".globl syscall_stub_code; .hidden syscall_stub_code; .balign 4\n"
        "syscall_stub_code: svc 0; mov x4, x0\n"
        "1: cmp x19, x20; b.hs 2f\n"
        "ldp x8, x0, [x19]; ldp x1, x2, [x19, 16]; ldp x3, x5, [x19, 32]; svc 0\n"
        "str x0, [x19, 48]; add x19, x19, 56; tbz x0, 63, 1b\n"
        "2: mov x8, " G_STRINGIFY(SYS_close) "; mov x0, x4; svc 0; str x0, [x20]\n"
        "mov x8, " G_STRINGIFY(SYS_ppoll) "; mov x0, 0; mov x1, 0; add x2, x20, 8; mov x3, 0; svc 0\n"
        "mov x8, " G_STRINGIFY(SYS_rt_sigreturn) "; svc 0\n"
        ".org syscall_stub_code + " G_STRINGIFY(SYSCALL_STUB_BYTES) ", 0\n"
        ".popsection");
/* clang-format on */

struct syscall_stub {
    const struct process *process;
    pid_t tid;
    uint64_t address;
    struct user_regs_struct saved;
    struct sve_state sve; /* a system call discards all of SVE's registers but their lowest 128 bits */
    uint64_t mask;        /* the thread's own signal mask */
    uint64_t frame;       /* the address of the struct stub_frame in the target */
};

#define IN_FRAME(stub, member) ((stub)->frame + offsetof(struct stub_frame, member))

static uint64_t first_call(const struct syscall_stub *stub, const struct syscall_batch *batch)
{
    return IN_FRAME(stub, close_result) - batch->count * sizeof(struct system_call);
}

static bool is_long_wait(const struct process *process, uint64_t timeout)
{
    struct timespec time;
    return timeout && (!process_read(process, timeout, &time, sizeof(time)) || time.tv_sec ||
                       time.tv_nsec > REPEATED_WAIT_NS_MAX);
}

/*
 * The kernel continues a few timed waits through restart_syscall(), but not once the thread has been
 * elsewhere. Returns whether the thread is in such a wait, and would wait much longer if it made the call
 * again.
 */
static bool would_lose_its_deadline(const struct syscall_stub *stub)
{
    const unsigned long long *x = stub->saved.regs;
    switch (is_at_system_call(stub->tid, &stub->saved) ? x[SYSCALL_NUMBER] : 0) {
    case SYS_restart_syscall:
        return true;
    case SYS_nanosleep:
        return x[0] != x[1] && is_long_wait(stub->process, x[0]);
    case SYS_clock_nanosleep:
        return !(x[1] & TIMER_ABSTIME) && x[2] != x[3] && is_long_wait(stub->process, x[2]);
    case SYS_futex:
        return ((int)x[1] & FUTEX_CMD_MASK) == FUTEX_WAIT && is_long_wait(stub->process, x[3]);
    default:
        return false;
    }
}

/* Writes the records that follow the general registers in a signal frame. Returns false if they do not fit.
 */
static bool save_vector_registers(struct syscall_stub *stub, mcontext_t *context)
{
    struct user_fpsimd_struct plain;
    struct sve_state streaming = {0};
    read_register_set(stub->tid, SET_STREAMING_SVE, &streaming, offsetof(struct sve_state, registers));
    read_register_set(stub->tid, SET_SVE, &stub->sve, sizeof(stub->sve));
    /* A system call would end streaming mode. */
    if (streaming.flags & SVE_IS_LIVE || !read_register_set(stub->tid, NT_PRFPREG, &plain, sizeof(plain)))
        return false;
    struct fpsimd_context first = {{FPSIMD_MAGIC, sizeof(first)}, plain.fpsr, plain.fpcr, {0}};
    memcpy(first.vregs, plain.vregs, sizeof(first.vregs));
    memcpy(context->__reserved, &first, sizeof(first));
    if (!(stub->sve.flags & SVE_IS_LIVE))
        return true;
    size_t bytes = SVE_SIG_CONTEXT_SIZE(stub->sve.vector_bytes / SVE_VQ_BYTES);
    struct sve_context second = {{SVE_MAGIC, (bytes + STACK_ALIGNMENT - 1) & -STACK_ALIGNMENT},
                                 .vl = stub->sve.vector_bytes};
    if (sizeof(first) + second.head.size + STACK_ALIGNMENT > sizeof(context->__reserved))
        return false;
    memcpy(context->__reserved + sizeof(first), &second, sizeof(second));
    memcpy(context->__reserved + sizeof(first) + sizeof(second), stub->sve.registers, bytes - sizeof(second));
    return true;
}

static bool write_frame(struct syscall_stub *stub, const struct syscall_batch *batch)
{
    struct user_regs_struct *saved = &stub->saved;
    pid_t tid = stub->tid;
    struct stub_frame frame = {.context.uc_stack.ss_flags = INVALID_STACK_FLAGS,
                               .close_result = IN_PROGRESS,
                               .wait_time = {0, WAIT_NS}};
    mcontext_t *context = &frame.context.uc_mcontext;
    if (!read_register_set(tid, NT_PRSTATUS, saved, sizeof(*saved)) ||
        ptrace(PTRACE_GETSIGMASK, tid, sizeof(stub->mask), &stub->mask) != 0 ||
        is_in_restartable_sequence(stub->process, tid, saved->pc) || would_lose_its_deadline(stub) ||
        !save_vector_registers(stub, context))
        return false;
    stub->frame = (saved->sp - sizeof(frame)) & -STACK_ALIGNMENT;
    memcpy(context->regs, saved->regs, sizeof(context->regs));
    context->sp = saved->sp;
    context->pc = saved->pc;
    context->pstate = saved->pstate;
    memcpy(&frame.context.uc_sigmask, &stub->mask, sizeof(stub->mask));
    memcpy(frame.calls + SYSCALL_BATCH_MAX - batch->count, batch->calls,
           batch->count * sizeof(batch->calls[0]));
    g_strlcpy(frame.name, batch->memfd_name ? batch->memfd_name : "", sizeof(frame.name));
    /* Unlike ptrace, process_vm_writev() respects page protections, so it cannot write to a guard page. */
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
    registers.pc = stub->address;
    registers.sp = stub->frame;
    /* The thread may have just made an indirect branch, after which the processor would want a landing pad.
     */
    registers.pstate &= ~BRANCH_TYPE_BITS;
    registers.regs[19] = first_call(stub, batch);
    registers.regs[20] = IN_FRAME(stub, close_result);
    /* If no memfd is wanted, the first call is close(-1), which does nothing. */
    registers.regs[SYSCALL_NUMBER] = batch->memfd_name ? SYS_memfd_create : SYS_close;
    registers.regs[0] = batch->memfd_name ? IN_FRAME(stub, name) : UINT64_MAX;
    registers.regs[1] = MFD_CLOEXEC | MFD_ALLOW_SEALING;
    return write_register_set(stub->tid, NT_PRSTATUS, &registers, sizeof(registers)) &&
           ptrace(PTRACE_SETSIGMASK, stub->tid, sizeof(uint64_t), &(uint64_t){UINT64_MAX}) == 0;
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
    if (!read_register_set(tid, NT_PRSTATUS, &registers, sizeof(registers)) ||
        registers.pc - stub->address >= SYSCALL_STUB_BYTES)
        return false;
    process_read(stub->process, first_call(stub, batch), batch->calls,
                 batch->count * sizeof(batch->calls[0]));
    int64_t memfd = (int64_t)registers.regs[4];
    batch->memfd_errno = batch->memfd_name && memfd < 0 ? -(int)memfd : 0;
    for (batch->succeeded = 0; batch->succeeded < batch->count && batch->calls[batch->succeeded].result >= 0;)
        batch->succeeded++;
    /* The general registers come last, because until then the stub can still finish by itself. */
    return (!(stub->sve.flags & SVE_IS_LIVE) ||
            write_register_set(tid, SET_SVE, &stub->sve, stub->sve.size)) &&
           ptrace(PTRACE_SETSIGMASK, tid, sizeof(stub->mask), &stub->mask) == 0 &&
           write_register_set(tid, NT_PRSTATUS, &stub->saved, sizeof(stub->saved));
}
