#include "collect/native/code_map.h"

/* What one unload adds to the count. */
#define UNLOAD_STEPS 2

struct listing {
    GArray *stretches;
    uint32_t first_unloads, last_unloads; /* before and after it was made */
};

/* Events come in order, so none is older than the listing before the last. */
struct code_map {
    struct code_files *files;
    const struct process *process;
    const volatile uint32_t *unloads;
    struct listing newer, older;
    uint64_t listed_ns;
};

static void stretch_clear(gpointer stretch)
{
    code_file_free(((struct code_stretch *)stretch)->file);
}

static GArray *stretches_new(void)
{
    GArray *stretches = g_array_new(FALSE, FALSE, sizeof(struct code_stretch));
    g_array_set_clear_func(stretches, stretch_clear);
    return stretches;
}

struct code_map *code_map_new(struct code_files *files, const struct process *process,
                              const volatile uint32_t *unloads)
{
    struct code_map map = {
        files, process, unloads, {.stretches = stretches_new()}, .older = {.stretches = stretches_new()}};
    return g_memdup2(&map, sizeof(map));
}

void code_map_free(struct code_map *map)
{
    if (!map)
        return;
    g_array_unref(map->older.stretches);
    g_array_unref(map->newer.stretches);
    g_free(map);
}

static const struct code_stretch *same_in(const GArray *all, const struct code_stretch *wanted)
{
    const struct code_stretch *found = ranges_find(all, wanted->range.start);
    return found && found->device == wanted->device && found->inode == wanted->inode &&
                   found->range.start - found->file_offset == wanted->range.start - wanted->file_offset
               ? found
               : NULL;
}

static bool is_steady(const struct listing *listing)
{
    return listing->first_unloads == listing->last_unloads;
}

static struct listing list_stretches(const struct code_map *map)
{
    struct listing listing = {stretches_new(), .first_unloads = *map->unloads};
    g_autoptr(GString) text = process_entry(map->process, "maps");
    char *rest = text->str;
    for (struct mapping mapping; mappings_next(&rest, &mapping);) {
        if (!mapping.is_executable)
            continue;
        struct code_stretch stretch = {mapping.range, .device = mapping.device, mapping.inode,
                                       mapping.file_offset};
        const struct code_stretch *known = same_in(map->newer.stretches, &stretch);
        uint32_t unloads = *map->unloads;
        if (known && known->file) {
            stretch.file = code_file_ref(known->file);
            stretch.bias = known->bias;
        } else if (mapping.inode && unloads == listing.first_unloads) {
            stretch.file = code_file_open(map->files, map->process, &mapping, &stretch.bias);
            /* It is opened by its address, which may have changed hands. */
            if (*map->unloads != unloads)
                g_clear_pointer(&stretch.file, code_file_free);
        }
        g_array_append_val(listing.stretches, stretch);
    }
    listing.last_unloads = *map->unloads;
    return listing;
}

void code_map_refresh(struct code_map *map)
{
    map->listed_ns = g_get_monotonic_time() * 1000;
    struct listing listing = list_stretches(map);
    /* A process that has ended stays as it was. */
    if (!process_has_memory(map->process)) {
        g_array_unref(listing.stretches);
        return;
    }
    g_array_unref(map->older.stretches);
    map->older = map->newer;
    map->newer = listing;
}

static const struct code_stretch *listed_stretch(const struct listing *listing, uint64_t address,
                                                 uint32_t unloads)
{
    return is_steady(listing) && listing->last_unloads == unloads ? ranges_find(listing->stretches, address)
                                                                  : NULL;
}

static const struct code_stretch *known_stretch(const struct code_map *map, uint64_t address,
                                                uint32_t unloads)
{
    const struct code_stretch *stretch = listed_stretch(&map->newer, address, unloads);
    stretch = stretch ? stretch : listed_stretch(&map->older, address, unloads);
    /* It takes two unloads for a library to leave, lend its place to another, and come back. */
    if (stretch || unloads < map->older.last_unloads || unloads > map->newer.first_unloads ||
        map->newer.last_unloads - map->older.first_unloads > UNLOAD_STEPS)
        return stretch;
    stretch = ranges_find(map->newer.stretches, address);
    return stretch && same_in(map->older.stretches, stretch) ? stretch : NULL;
}

const struct code_stretch *code_map_find(struct code_map *map, uint64_t address, uint32_t unloads,
                                         uint64_t time_ns)
{
    const struct code_stretch *stretch = known_stretch(map, address, unloads);
    if (stretch || map->listed_ns > time_ns)
        return stretch;
    code_map_refresh(map);
    return known_stretch(map, address, unloads);
}
