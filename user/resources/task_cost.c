#include "resources/task_cost.h"

#include "base/page_size.h"
#include "base/units.h"
#include "page_sampler.h"
#include "proc/kernel_files.h"
#include "proc/pagemap.h"

/* The kernel's THREAD_SIZE. */
#define KERNEL_STACK_BYTES MAX(16U << 10, kernel_page_bytes())
/* A process has an address space, tables of files and signals, and an entry for each mapping. */
#define PROCESS_STRUCTS_BYTES (8 << 10)
#define MAPPING_STRUCTS_BYTES 256
#define STACK_BYTES_MAX (64U << 20)

/*
 * glibc and musl put a thread's descriptor at the top of its stack. The pages that the thread has ever used
 * reach from there to the first absent page below its stack pointer.
 */
static double stack_bytes(const struct process *process, const struct task_record *task)
{
    if (task->thread_pointer - task->stack_pointer > STACK_BYTES_MAX)
        return 0;
    double bytes = 0;
    for (uint64_t end = (task->thread_pointer | (PAGE_BYTES - 1)) + 1;
         task->thread_pointer < end + STACK_BYTES_MAX;) {
        uint8_t flags[SPAN_PAGES];
        end -= (uint64_t)SPAN_PAGES * PAGE_BYTES;
        pagemap_flags(process, NULL, end, SPAN_PAGES, flags);
        for (uint64_t page = SPAN_PAGES; page-- > 0;) {
            if (!flags[page] && end + (page + 1) * PAGE_BYTES <= task->stack_pointer)
                return bytes;
            bytes += flags[page] ? PAGE_BYTES : 0;
        }
    }
    return bytes;
}

bool task_cost_measure(const struct task_record *task, struct task_cost *cost)
{
    *cost = (struct task_cost){0, task->struct_bytes};
    if (!task->mappings)
        return true;
    scoped(process) process = process_open((pid_t)task->pid, NULL);
    if (!process || !process_await_safe_reading(process, 0))
        return false;
    cost->kernel_bytes += (double)KERNEL_STACK_BYTES;
    if (task->pid != task->tid) {
        cost->pages_bytes = stack_bytes(process, task);
        /* A stack of the usual size has a page table to itself, and two mappings with its guard. */
        cost->kernel_bytes += (double)kernel_page_bytes() + 2 * MAPPING_STRUCTS_BYTES;
        return cost->pages_bytes > 0;
    }
    g_autoptr(GString) rollup = process_entry(process, "smaps_rollup"),
                       text = process_entry(process, "status");
    g_auto(GStrv) pages = g_strsplit(rollup->str, "\n", 0), status = g_strsplit(text->str, "\n", 0);
    cost->pages_bytes =
        (double)((number_after(pages, "Private_Dirty:") + number_after(pages, "SwapPss:")) << 10);
    cost->kernel_bytes = cost->kernel_bytes * (double)number_after(status, "Threads:") +
                         (double)(number_after(status, "VmPTE:") << 10) + PROCESS_STRUCTS_BYTES +
                         task->mappings * MAPPING_STRUCTS_BYTES;
    return cost->pages_bytes > 0;
}
