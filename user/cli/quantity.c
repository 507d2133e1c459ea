#include "cli/quantity.h"

#include <string.h>

#include <glib.h>

struct unit {
    const char *names; /* each name has a space on both sides */
    double factor;
};

static const struct unit time_units[] = {
    {" ms msec ", 1e-3},
    {" s sec secs second seconds ", 1},
    {" m min mins minute minutes ", 60},
    {" h hr hrs hour hours ", 3600},
    {" d day days ", 86400},
    {" w week weeks ", 604800},
    {NULL, 0},
};

static const struct unit size_units[] = {
    {" b byte bytes ", 1},      {" k kb ki kib ", 1 << 10}, {" m mb mi mib ", 1 << 20},
    {" g gb gi gib ", 1 << 30}, {" t tb ti tib ", 0x1p40},  {NULL, 0},
};

/* Returns a unit's factor, or 0 if the name is unknown. */
static double factor_of(const struct unit *units, const char *name, size_t length)
{
    g_autofree char *word = g_strdup_printf(" %.*s ", (int)length, name);
    while (units->names && !strstr(units->names, word))
        units++;
    return units->factor;
}

/* Parses a number without a unit, or adds up a sequence of numbers that each have one. */
static bool parse_quantity(const char *typed, const struct unit *units, double *sum)
{
    g_autofree char *text = g_strstrip(g_ascii_strdown(typed, -1));
    *sum = 0;
    for (const char *at = text;;) {
        bool is_first = at == text;
        g_autofree char *digits = g_strndup(at, strspn(at, "0123456789."));
        char *end;
        double number = g_ascii_strtod(digits, &end);
        if (end == digits || *end)
            return false;
        at += strlen(digits);
        at += strspn(at, " ");
        size_t length = strspn(at, "abcdefghijklmnopqrstuvwxyz");
        double factor = is_first && !*at ? 1 : factor_of(units, at, length);
        if (factor == 0)
            return false;
        *sum += number * factor;
        at += length;
        at += strspn(at, " ");
        if (!*at)
            return true;
    }
}

bool parse_seconds(const char *text, double *seconds)
{
    return parse_quantity(text, time_units, seconds);
}

bool parse_bytes(const char *text, double *bytes)
{
    return parse_quantity(text, size_units, bytes);
}

bool parse_rate(const char *text, double *bytes_per_second)
{
    g_auto(GStrv) parts = g_strsplit(text, "/", 2);
    if (g_strv_length(parts) != 2)
        return false;
    g_autofree char *period = g_strconcat(g_ascii_isalpha(*g_strchug(parts[1])) ? "1" : "", parts[1], NULL);
    double bytes, seconds;
    if (!parse_bytes(parts[0], &bytes) || !parse_seconds(period, &seconds) || !seconds)
        return false;
    *bytes_per_second = bytes / seconds;
    return true;
}
