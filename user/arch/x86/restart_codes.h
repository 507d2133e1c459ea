/*
 * The kernel's internal error codes for a system call that it will restart, from include/linux/errno.h. User
 * code never sees them, but a tracer finds them, negated, in rax.
 */
#pragma once

enum restart_code {
    ERESTARTSYS = 512,
    ERESTARTNOINTR = 513,
    ERESTARTNOHAND = 514,
    ERESTART_RESTARTBLOCK = 516,
};
