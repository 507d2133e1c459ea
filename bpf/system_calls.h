/* Classifies system calls. Their numbers come from the kernel's headers for the processor. */
#pragma once

#include <asm/unistd.h>

#include "bpf_regs.h"

/* Returns whether a system call opens a new file, socket, pipe or other object that has a descriptor. */
static __always_inline bool call_opens_file(__u64 number)
{
    switch (number) {
/* Newer processors have only the later forms of these calls. */
#ifdef __NR_open
    case __NR_open:
    case __NR_pipe:
    case __NR_creat:
    case __NR_epoll_create:
    case __NR_inotify_init:
#endif
    case __NR_socket:
    case __NR_accept:
    case __NR_socketpair:
    case __NR_openat:
    case __NR_timerfd_create:
    case __NR_accept4:
    case __NR_signalfd4:
    case __NR_eventfd2:
    case __NR_epoll_create1:
    case __NR_pipe2:
    case __NR_inotify_init1:
    case __NR_memfd_create:
    case __NR_io_uring_setup:
    case __NR_pidfd_open:
    case __NR_openat2:
        return true;
    default:
        return false;
    }
}

/* Returns the descriptor of the file that a system call can add pages to, or -1 if there is none. */
static __always_inline int descriptor_filled_by(const struct syscall_arguments *call)
{
    switch (call->number) {
    case __NR_write:
    case __NR_pwrite64:
    case __NR_writev:
    case __NR_sendfile:
    case __NR_fallocate:
    case __NR_pwritev:
    case __NR_pwritev2:
        return (int)call->first;
    case __NR_splice:
    case __NR_copy_file_range:
        return (int)call->third;
    case __NR_mmap:
        return call->fourth & MAP_SHARED ? (int)call->fifth : -1;
    default:
        return -1;
    }
}
