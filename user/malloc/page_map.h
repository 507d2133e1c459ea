/*
 * jemalloc and tcmalloc both keep a radix tree of two levels that maps each page to the record of its extent,
 * a run of pages. The root is a large static array. Their libraries are usually stripped, so this module
 * recognizes a leaf by its contents: its entries lead to records whose addresses agree with their places in
 * the leaf. The threading rule is that of the mem_reader.
 */
#pragma once

#include "malloc/block_visitor.h"
#include "proc/mem_reader.h"

struct page_map;

struct page_map_format {
    unsigned page_shift; /* of the allocator's own pages, whose size is fixed when it is built */
    unsigned leaf_bits;  /* the bits of a page's number that choose its entry in a leaf */
    /* Returns the pages of the extent that a leaf's entry leads to. The result is not trusted. */
    struct range (*extent_of)(const struct page_map *map, uint64_t entry);
};

struct page_map {
    struct mem_reader *reader;
    const struct page_map_format *format;
    GArray *leaves;    /* private */
    struct range data; /* the static variables of the last library that has a leaf */
};

/*
 * Finds the leaves of all maps of this format. `libraries` is an array of struct data_segment. The caller
 * frees the result with page_map_free(). Returns NULL if there is no leaf.
 */
struct page_map *page_map_find(struct mem_reader *reader, const GArray *libraries,
                               const struct page_map_format *format);
void page_map_free(struct page_map *map);

/*
 * Returns the entry for an address and sets `extent`, or returns 0 if no entry leads to an extent that
 * contains it. Only the first and the last page of a large block have entries.
 */
uint64_t page_map_entry(const struct page_map *map, uint64_t address, struct range *extent);

/* Calls `visit` for each extent, in the order of their addresses, until the visitor stops. */
void page_map_visit(const struct page_map *map, struct block_visitor *visitor, const void *context,
                    void (*visit)(const void *context, struct block_visitor *visitor, uint64_t entry,
                                  struct range extent));
