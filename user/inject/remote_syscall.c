#include "inject/remote_syscall.h"

#include <string.h>

bool code_cave_is_in_use(const struct code_cave *cave, const struct process *process)
{
    uint8_t found[SYSCALL_STUB_BYTES];
    return cave->address && process_read(process, cave->address, found, sizeof(found)) &&
           memcmp(found, cave->original, sizeof(found)) != 0;
}

/*
 * After a profiler was killed, a thread may still be running the stub that it left. The cave must not be
 * overwritten until that thread is out.
 */
static bool may_have_thread_in_cave(const struct ptrace_stop *stop, const struct code_cave *cave)
{
    if (!code_cave_is_in_use(cave, stop->process))
        return false;
    g_autoptr(GArray) points = ptrace_stop_resume_points(stop);
    for (guint i = 0; points && i < points->len; i++) {
        if (g_array_index(points, struct resume_point, i).address - cave->address < SYSCALL_STUB_BYTES)
            return true;
    }
    return !points;
}

bool remote_syscall_run(struct syscall_batch *batch, struct ptrace_stop *stop, const struct code_cave *cave,
                        GError **error)
{
    scoped(syscall_stub) stub = NULL;
    struct stopped_thread *thread = NULL;
    for (guint i = may_have_thread_in_cave(stop, cave) ? stop->threads->len : 0;
         i < stop->threads->len && !stub; i++) {
        thread = &g_array_index(stop->threads, struct stopped_thread, i);
        stub = thread->signal ? NULL : syscall_stub_new(stop->process, thread->tid, cave->address, batch);
    }
    if (stub && ptrace_stop_write(stop, cave->address, syscall_stub_code, SYSCALL_STUB_BYTES) &&
        syscall_stub_start(stub, batch) && ptrace_stop_let_run(stop, thread, syscall_stub_is_done, stub) &&
        syscall_stub_finish(stub, batch) &&
        ptrace_stop_write(stop, cave->address, cave->original, SYSCALL_STUB_BYTES))
        return true;
    return fail_as(
        error, ERROR_BUSY,
        "no thread of process %d could run the system calls that add or remove the injected code; try again",
        stop->process->pid);
}
