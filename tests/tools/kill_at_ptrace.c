/*
 * Preloaded into the profiler, this library kills it at the call of ptrace() that FATAL_PTRACE_CALL numbers.
 * The profiler traces a process so briefly that a timer would seldom kill it then.
 */
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* For PTRACE_PEEKDATA, the system call stores the word that it reads, but libc's function returns it. */
#define PEEK_DATA 2

long ptrace(long request, long tid, long address, long data)
{
    static long calls;
    const char *fatal_call = getenv("FATAL_PTRACE_CALL");
    if (fatal_call && ++calls == strtol(fatal_call, NULL, 10))
        kill(getpid(), SIGKILL);
    long word;
    long result = syscall(SYS_ptrace, request, tid, address, request == PEEK_DATA ? (long)&word : data);
    return request == PEEK_DATA && result == 0 ? word : result;
}
