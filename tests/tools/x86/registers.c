/* The part of stress.so that depends on the registers of x86-64. */
#include <malloc.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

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
