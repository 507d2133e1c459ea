#include "profile/finding.h"

#include "hash.h"

const char *const doubt_names[DOUBTS] = {
    [DOUBT_TOO_SHORT] = "too little time",
    [DOUBT_FEW_SAMPLES] = "too few samples",
    [DOUBT_UNEVEN] = "rises unevenly",
    [DOUBT_REPLACES_OLDER] = "may be replacing older memory",
};

guint line_key_hash(gconstpointer key)
{
    const struct line_key *line = key;
    return hash_mix((uintptr_t)line->frame, line->kind);
}

gboolean line_key_equal(gconstpointer left, gconstpointer right)
{
    const struct line_key *a = left, *b = right;
    return a->frame == b->frame && a->kind == b->kind;
}
