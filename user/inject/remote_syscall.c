#include "inject/remote_syscall.h"

#include <string.h>

bool spare_code_is_taken(const struct spare_code *spare, const struct process *process)
{
    uint8_t found[ERRAND_CODE_BYTES];
    return spare->address && process_read(process, spare->address, found, sizeof(found)) &&
           memcmp(found, spare->original, sizeof(found)) != 0;
}

/* After a profiler was killed, a thread may still be on its way home. */
static bool is_in_use(const struct halt *halt, const struct spare_code *spare)
{
    if (!spare_code_is_taken(spare, halt->process))
        return false;
    g_autoptr(GArray) points = halt_resume_points(halt);
    for (guint i = 0; points && i < points->len; i++) {
        if (g_array_index(points, struct resume_point, i).address - spare->address < ERRAND_CODE_BYTES)
            return true;
    }
    return !points;
}

bool errand_run(struct errand *errand, struct halt *halt, const struct spare_code *spare, GError **error)
{
    scoped(syscall_stub) stub = NULL;
    struct halted_thread *thread = NULL;
    for (guint i = is_in_use(halt, spare) ? halt->threads->len : 0; i < halt->threads->len && !stub; i++) {
        thread = &g_array_index(halt->threads, struct halted_thread, i);
        stub = thread->signal ? NULL : syscall_stub_new(halt->process, thread->tid, spare->address, errand);
    }
    if (stub && halt_write(halt, spare->address, syscall_stub_code, ERRAND_CODE_BYTES) &&
        syscall_stub_start(stub, errand) && halt_let_run(halt, thread, syscall_stub_is_done, stub) &&
        syscall_stub_finish(stub, errand) && halt_write(halt, spare->address, spare->original, ERRAND_CODE_BYTES))
        return true;
    return fail_as(error, ERROR_BUSY,
                   "no thread of process %d could be borrowed for a system call; try again",
                   halt->process->pid);
}
