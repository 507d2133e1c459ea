#include "image.h"

#include <zlib.h>

#include "fuzz.h"

/* Addresses are stored apart from values and as deltas, because they then compress to almost nothing. */
#define IMAGE_TYPE "(ssata(atat))"
#define IMAGE_BYTES_MAX (4 << 20)

struct image *image_new(void)
{
    struct image *image = g_new0(struct image, 1);
    for (enum scenario scenario = 0; scenario < SCENARIOS; scenario++)
        image->words[scenario] = g_array_new(FALSE, FALSE, sizeof(struct word));
    return image;
}

void image_free(struct image *image)
{
    for (enum scenario scenario = 0; scenario < SCENARIOS; scenario++)
        g_array_unref(image->words[scenario]);
    g_free(image->maps);
    g_free(image->python);
    g_free(image);
}

struct image *image_load(const char *path)
{
    g_autofree void *data = g_malloc(IMAGE_BYTES_MAX);
    gzFile file = gzopen(path, "rbe");
    int bytes = gzread(file, data, IMAGE_BYTES_MAX);
    require(bytes > 0 && gzclose(file) == Z_OK);
    g_autoptr(GVariant) all = g_variant_new_from_data(G_VARIANT_TYPE(IMAGE_TYPE), data, bytes, 0, NULL, NULL);
    struct image *image = image_new();
    g_autoptr(GVariantIter) parameters = NULL, scenarios = NULL;
    g_variant_get(all, IMAGE_TYPE, &image->python, &image->maps, &parameters, &scenarios);
    for (enum parameter parameter = 0; parameter < PARAMETERS; parameter++)
        require(g_variant_iter_next(parameters, "t", &image->parameters[parameter]));
    for (enum scenario scenario = 0; scenario < SCENARIOS; scenario++) {
        g_autoptr(GVariantIter) deltas = NULL, values = NULL;
        require(g_variant_iter_next(scenarios, "(atat)", &deltas, &values));
        struct word word = {0};
        for (uint64_t delta;
             g_variant_iter_next(deltas, "t", &delta) && g_variant_iter_next(values, "t", &word.value);) {
            word.address += delta;
            g_array_append_val(image->words[scenario], word);
        }
    }
    return image;
}

static int compare_addresses(gconstpointer left, gconstpointer right)
{
    const struct word *a = left, *b = right;
    return (a->address > b->address) - (a->address < b->address);
}

static GVariant *packed_words(GArray *words)
{
    g_array_sort(words, compare_addresses);
    g_autoptr(GVariantBuilder) deltas = g_variant_builder_new(G_VARIANT_TYPE("at")),
                               values = g_variant_builder_new(G_VARIANT_TYPE("at"));
    for (guint i = 0; i < words->len; i++) {
        const struct word *word = &g_array_index(words, struct word, i);
        g_variant_builder_add(deltas, "t", word->address - (i ? word[-1].address : 0));
        g_variant_builder_add(values, "t", word->value);
    }
    return g_variant_new("(atat)", deltas, values);
}

void image_save(struct image *image, const char *path)
{
    g_autoptr(GVariantBuilder) parameters = g_variant_builder_new(G_VARIANT_TYPE("at")),
                               scenarios = g_variant_builder_new(G_VARIANT_TYPE("a(atat)"));
    for (enum parameter parameter = 0; parameter < PARAMETERS; parameter++)
        g_variant_builder_add(parameters, "t", image->parameters[parameter]);
    for (enum scenario scenario = 0; scenario < SCENARIOS; scenario++)
        g_variant_builder_add_value(scenarios, packed_words(image->words[scenario]));
    g_autoptr(GVariant) all = g_variant_new(IMAGE_TYPE, image->python, image->maps, parameters, scenarios);
    gzFile file = gzopen(path, "wb9e");
    require(gzwrite(file, g_variant_get_data(all), g_variant_get_size(all)) > 0 && gzclose(file) == Z_OK);
}
