/* What a tracer can find in rax after a system call, from the kernel's include/linux/errno.h. */
#pragma once

enum restart_code {
    ERESTARTSYS = 512,
    ERESTARTNOINTR = 513,
    ERESTARTNOHAND = 514,
    ERESTART_RESTARTBLOCK = 516,
};
