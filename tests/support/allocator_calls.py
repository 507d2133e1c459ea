"""A target that calls each function of the C allocator in each way that the profiler must tell apart."""

# Each function's name ends in two numbers: the MiB that it leaves live, and the MiB that it allocates in all.
CALLS = """
HUGE = 1 << 62
result, old = c_size_t(), libc.malloc(MIB)
def malloc_1_1(): libc.malloc(MIB)
def calloc_6_6(): libc.calloc(3, 2 * MIB)
def memalign_2_2(): libc.memalign(4096, 2 * MIB)
def memalign_through_malloc_2_2(): libc.memalign(8, 2 * MIB)
def aligned_alloc_3_3(): libc.aligned_alloc(64, 3 * MIB)
def posix_memalign_4_4(): libc.posix_memalign(ctypes.byref(result), 64, 4 * MIB)
def posix_memalign_through_malloc_4_4(): libc.posix_memalign(ctypes.byref(result), 16, 4 * MIB)
def posix_memalign_freed_0_4(): posix(4 * MIB), libc.free(result.value)
def valloc_5_5(): libc.valloc(5 * MIB)
def pvalloc_5_5(): libc.pvalloc(5 * MIB)
def free_0_7(): libc.free(libc.malloc(7 * MIB)), libc.free(0)
def realloc_of_null_2_2(): libc.realloc(0, 2 * MIB)
def realloc_to_grow_90_91(): libc.realloc(libc.malloc(MIB), 90 * MIB)
def realloc_to_shrink_1_9(): libc.realloc(libc.malloc(8 * MIB), MIB)
def realloc_to_zero_0_3(): libc.realloc(libc.malloc(3 * MIB), 0)
def realloc_of_an_older_block_2_2(): libc.realloc(old, 2 * MIB)
def reallocarray_6_7(): libc.reallocarray(libc.malloc(MIB), 2, 3 * MIB)
def failed_realloc_3_3(): assert not libc.realloc(libc.malloc(3 * MIB), HUGE)
def failed_realloc_then_free_0_3(): block = libc.malloc(3 * MIB); libc.realloc(block, HUGE); libc.free(block)
def failed_malloc_0_0(): assert not libc.malloc(HUGE)
def overflowing_calloc_0_0(): assert not libc.calloc(HUGE + MIB, 4)
def failed_posix_memalign_0_0(): assert posix(HUGE) and libc.posix_memalign(ctypes.byref(result), 3, MIB)
def posix(size): return libc.posix_memalign(ctypes.byref(result), 64, size)

def work():
    names = [name for name in globals() if name[-1].isdigit()]
    for name in names:
        globals()[name]()
    return names
"""
