#include "malloc/allocators.h"

#include <glib.h>

const struct named_function allocator_functions[] = {
    {"malloc", PROBE_MALLOC, true},
    {"calloc", PROBE_CALLOC, true},
    {"realloc", PROBE_REALLOC, true},
    {"free", PROBE_FREE, true},
    {"posix_memalign", PROBE_POSIX_MEMALIGN, true},
    {"memalign", PROBE_MEMALIGN, true},
    {"aligned_alloc", PROBE_MEMALIGN, true},
    {"valloc", PROBE_VALLOC, false},
    {"pvalloc", PROBE_VALLOC, false},

    /*
     * Other functions that can free or resize a block from malloc(): those of C23, jemalloc, tcmalloc and
     * mimalloc.
     */
    {"free_sized", PROBE_FREE, false},
    {"free_aligned_sized", PROBE_FREE, false},
    {"dallocx", PROBE_FREE, false},
    {"sdallocx", PROBE_FREE, false},
    {"rallocx", PROBE_REALLOC, false},
    {"tc_free_sized", PROBE_FREE, false},
    {"mi_free", PROBE_FREE, false},
    {"mi_realloc", PROBE_REALLOC, false},

    /* operator new and new[]: plain and aligned, each also with nothrow. */
    {"_Znwm", PROBE_NEW, true},
    {"_Znam", PROBE_NEW, false},
    {"_ZnwmSt11align_val_t", PROBE_NEW, false},
    {"_ZnamSt11align_val_t", PROBE_NEW, false},
    {"_ZnwmRKSt9nothrow_t", PROBE_NEW, false},
    {"_ZnamRKSt9nothrow_t", PROBE_NEW, false},
    {"_ZnwmSt11align_val_tRKSt9nothrow_t", PROBE_NEW, false},
    {"_ZnamSt11align_val_tRKSt9nothrow_t", PROBE_NEW, false},

    /* operator delete and delete[]: the same variants, and the sized ones. */
    {"_ZdlPv", PROBE_FREE, true},
    {"_ZdaPv", PROBE_FREE, false},
    {"_ZdlPvm", PROBE_FREE, true},
    {"_ZdaPvm", PROBE_FREE, false},
    {"_ZdlPvSt11align_val_t", PROBE_FREE, false},
    {"_ZdaPvSt11align_val_t", PROBE_FREE, false},
    {"_ZdlPvmSt11align_val_t", PROBE_FREE, false},
    {"_ZdaPvmSt11align_val_t", PROBE_FREE, false},
    {"_ZdlPvRKSt9nothrow_t", PROBE_FREE, false},
    {"_ZdaPvRKSt9nothrow_t", PROBE_FREE, false},
    {"_ZdlPvSt11align_val_tRKSt9nothrow_t", PROBE_FREE, false},
    {"_ZdaPvSt11align_val_tRKSt9nothrow_t", PROBE_FREE, false},
    {0},
};

bool glibc_forwards_to_free(const char *name)
{
    return g_str_equal(name, "free_sized") || g_str_equal(name, "free_aligned_sized");
}
