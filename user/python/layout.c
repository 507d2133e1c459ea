#include "python/layout.h"

#include <glib.h>

static const struct python_layout layouts[] = {
#include "python_layouts.inc"
};

const struct python_layout *python_layout(const char *name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(layouts); i++) {
        if (g_str_equal(layouts[i].name, name))
            return &layouts[i];
    }
    return NULL;
}
