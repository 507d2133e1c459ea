/* The size field of a chunk of glibc's malloc, which is the word before the block that malloc returns. */
#pragma once

/* Every chunk starts at a multiple of this, and every chunk in a heap has a size that is one. */
#define CHUNK_ALIGNMENT 16
#define CHUNK_ALIGNMENT_MASK (CHUNK_ALIGNMENT - 1ULL)

/* The low bits of the size field are flags: glibc's SIZE_BITS, PREV_INUSE, IS_MMAPPED and NON_MAIN_ARENA. */
#define CHUNK_FLAGS_MASK 7ULL
#define CHUNK_PREVIOUS_IS_IN_USE 1
#define CHUNK_IS_MAPPED 2
#define CHUNK_IS_IN_THREAD_HEAP 4
