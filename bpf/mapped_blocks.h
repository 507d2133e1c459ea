/*
 * The mappings that glibc has made for single blocks since the attach. The sampled blocks stand for their
 * pages, which must not be counted again. The map lets the daemon find them all after it has lost events.
 */
#pragma once

#include "state.h"

/* From a mapping's start to the end of its block. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 65536);
    __type(key, struct map_key);
    __type(value, __u64);
} mapped_blocks SEC(".maps");

bool mapped_blocks_overflowed;

/* The first word of the block's header is its distance from the start of its mapping. */
static __noinline void on_block_mapped(__u32 image, __u64 block, __u64 bytes)
{
    __u64 header = block - 2 * sizeof(__u64), end = block + bytes;
    struct map_key key = {(header - (read_word(header) & ~CHUNK_ALIGNMENT_MASK)) & -PAGE_BYTES, image, 0};
    if (bpf_map_update_elem(&mapped_blocks, &key, &end, BPF_ANY) != 0)
        mapped_blocks_overflowed = true;
    send_range(EVENT_HEAP_MAPPED, image, block, bytes);
}

static __always_inline void forget_mapped_block(__u32 image, __u64 start)
{
    struct map_key key = {start, image, 0};
    bpf_map_delete_elem(&mapped_blocks, &key);
}
