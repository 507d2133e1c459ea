#include "collect/native/code_map.h"

/* BPF adds one to the count before an unload, and one after it. */
#define UNLOAD_STEPS 2

struct listing {
    GArray *mappings;
    uint32_t first_unloads, last_unloads; /* the count of unloads before and after the listing was made */
};

/* Stacks are unwound in order, so two listings are enough: no stack is older than the older one. */
struct code_map {
    struct code_files *files;
    struct image *image;
    const volatile uint32_t *unloads;
    struct listing newer, older;
    uint64_t listed_ns;
};

static void mapping_clear(gpointer mapping)
{
    code_file_free(((struct code_mapping *)mapping)->file);
}

static GArray *code_mappings_new(void)
{
    GArray *mappings = g_array_new(FALSE, FALSE, sizeof(struct code_mapping));
    g_array_set_clear_func(mappings, mapping_clear);
    return mappings;
}

struct code_map *code_map_new(struct code_files *files, struct image *image, const volatile uint32_t *unloads)
{
    struct code_map map = {files,
                           image_ref(image),
                           unloads,
                           {.mappings = code_mappings_new()},
                           .older = {.mappings = code_mappings_new()}};
    return g_memdup2(&map, sizeof(map));
}

void code_map_free(struct code_map *map)
{
    if (!map)
        return;
    g_array_unref(map->older.mappings);
    g_array_unref(map->newer.mappings);
    image_free(map->image);
    g_free(map);
}

static const struct code_mapping *same_in(const GArray *all, const struct code_mapping *wanted)
{
    const struct code_mapping *found = ranges_find(all, wanted->range.start);
    return found && found->device == wanted->device && found->inode == wanted->inode &&
                   found->range.start - found->file_offset == wanted->range.start - wanted->file_offset
               ? found
               : NULL;
}

static bool is_steady(const struct listing *listing)
{
    return listing->first_unloads == listing->last_unloads;
}

static struct listing list_mappings(const struct code_map *map)
{
    struct listing listing = {code_mappings_new(), .first_unloads = *map->unloads};
    g_autoptr(GString) text = process_entry(map->image->process, "maps");
    char *rest = text->str;
    for (struct mapping line; mappings_next(&rest, &line);) {
        if (!line.is_executable)
            continue;
        struct code_mapping mapping = {line.range, .device = line.device, line.inode, line.file_offset};
        const struct code_mapping *known = same_in(map->newer.mappings, &mapping);
        uint32_t unloads = *map->unloads;
        if (known && known->file) {
            mapping.file = code_file_ref(known->file);
            mapping.bias = known->bias;
        } else if (line.inode && unloads == listing.first_unloads) {
            mapping.file = code_file_open(map->files, map->image->process, &line, &mapping.bias);
            /* The file is opened by its address, which another library may have taken meanwhile. */
            if (*map->unloads != unloads)
                g_clear_pointer(&mapping.file, code_file_free);
        }
        g_array_append_val(listing.mappings, mapping);
    }
    listing.last_unloads = *map->unloads;
    return listing;
}

void code_map_refresh(struct code_map *map)
{
    map->listed_ns = g_get_monotonic_time() * 1000;
    struct listing listing = list_mappings(map);
    if (!process_has_memory(map->image->process)) {
        g_array_unref(listing.mappings);
        return;
    }
    g_array_unref(map->older.mappings);
    map->older = map->newer;
    map->newer = listing;
}

static const struct code_mapping *listed_mapping(const struct listing *listing, uint64_t address,
                                                 uint32_t unloads)
{
    return is_steady(listing) && listing->last_unloads == unloads ? ranges_find(listing->mappings, address)
                                                                  : NULL;
}

static const struct code_mapping *known_mapping(const struct code_map *map, uint64_t address,
                                                uint32_t unloads)
{
    const struct code_mapping *mapping = listed_mapping(&map->newer, address, unloads);
    mapping = mapping ? mapping : listed_mapping(&map->older, address, unloads);
    /*
     * A mapping that is in both listings was also there in between, unless it left, another library took its
     * place and left, and it came back. That takes two unloads.
     */
    if (mapping || unloads < map->older.last_unloads || unloads > map->newer.first_unloads ||
        map->newer.last_unloads - map->older.first_unloads > UNLOAD_STEPS)
        return mapping;
    mapping = ranges_find(map->newer.mappings, address);
    return mapping && same_in(map->older.mappings, mapping) ? mapping : NULL;
}

const struct code_mapping *code_map_find(struct code_map *map, uint64_t address, uint32_t unloads,
                                         uint64_t time_ns)
{
    const struct code_mapping *mapping = known_mapping(map, address, unloads);
    if (mapping || map->listed_ns > time_ns)
        return mapping;
    code_map_refresh(map);
    return known_mapping(map, address, unloads);
}
