/*
 * Tracks the mappings that glibc has created for single large blocks since the attach.
 *
 * The sampled blocks already account for the pages in these mappings, so the page tracker must not count them
 * again. Events tell user space about each mapping, and the map lets it find them all after it has lost
 * events.
 */
#pragma once

#include "state.h"

/* The address of the end of each block, by the start of its mapping. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 65536);
    __type(key, struct map_key);
    __type(value, __u64);
} mapped_blocks SEC(".maps");

/* Set for good when a mapping could not be added, so that user space knows that the map is incomplete. */
bool mapped_blocks_overflowed;

/*
 * Records a block that has its own mapping, and tells user space. The first word of such a chunk's header
 * (glibc's prev_size) is the header's distance from the start of the mapping.
 */
static __noinline void on_block_mapped(__u32 image, __u64 block, __u64 bytes)
{
    __u64 header = block - 2 * sizeof(__u64), end = block + bytes;
    struct map_key key = {(header - (read_word(header) & ~CHUNK_ALIGNMENT_MASK)) & -PAGE_BYTES, image, 0};
    if (bpf_map_update_elem(&mapped_blocks, &key, &end, BPF_ANY) != 0)
        mapped_blocks_overflowed = true;
    send_range(EVENT_HEAP_MAPPED, image, block, bytes);
}

/* Deletes the record of the mapping that starts at this address, if there is one. */
static __always_inline void remove_mapped_block(__u32 image, __u64 start)
{
    struct map_key key = {start, image, 0};
    bpf_map_delete_elem(&mapped_blocks, &key);
}
