#include "python/layout.h"

#include <glib.h>

static const struct python_layout layouts[] = {
#include "python/layouts.inc"
};

const struct python_layout *python_layout(unsigned major, unsigned minor)
{
    for (size_t i = 0; major == 3 && i < G_N_ELEMENTS(layouts); i++) {
        if (layouts[i].minor == minor)
            return &layouts[i];
    }
    return NULL;
}
