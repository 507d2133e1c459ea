#include "cli/option_values.h"

#include <math.h>

#include "cli/quantity.h"
#include "python/entry_point.h"
#include "sampler.h"

#define KEEP_BYTES_MIN (64U << 10)
#define KEEP_BYTES_MAX 0x1p60
#define LONGEST_SECONDS (3650.0 * 86400)

/* Accepts commas, spaces or newlines between the pids, so that the output of pgrep or pidof can be passed. */
bool parse_pids(const char *text, GArray *pids, GError **error)
{
    g_auto(GStrv) words = g_strsplit_set(text, ", \t\n", 0);
    guint count_before = pids->len;
    for (char **word = words; *word; word++) {
        guint64 number;
        if (g_ascii_string_to_unsigned(*word, 10, 1, G_MAXINT32, &number, NULL))
            g_array_append_vals(pids, &(pid_t){(pid_t)number}, 1);
        else if (**word)
            count_before = G_MAXUINT;
    }
    return pids->len > count_before ||
           fail(error, "-p got \"%s\"; give a process id, such as 4121, or several, as in 4121,4122", text);
}

bool parse_packages(const char *text, GPtrArray *packages, GError **error)
{
    g_auto(GStrv) names = g_strsplit(text, ",", 0);
    bool is_valid = *names != NULL;
    for (char **name = names; *name; name++) {
        is_valid &= is_package_name(g_strstrip(*name)) && !g_str_has_suffix(*name, ".py");
        g_ptr_array_insert(packages, 0, g_strdup(*name));
    }
    return is_valid ||
           fail(error,
                "--mine got \"%s\"; give a package as you would import it, such as shop or acme.models, "
                "or several, as in shop,billing",
                text);
}

bool parse_slowdown(const char *text, double *max_slowdown, GError **error)
{
    char *suffix;
    double limit = g_ascii_strtod(text, &suffix);
    bool is_ratio = limit > 1 && isfinite(limit) &&
                    (!*suffix || !g_ascii_strcasecmp(suffix, "x") || g_str_equal(suffix, "×"));
    *max_slowdown = is_ratio ? limit : 0;
    return is_ratio || g_ascii_strcasecmp(text, "off") == 0 ||
           fail(error, "--max-slowdown got \"%s\"; give a ratio above 1, such as 1.5 or 3x, or off", text);
}

bool parse_time(const char *flag, const char *text, double shortest, double *seconds, GError **error)
{
    if (!parse_seconds(text, seconds))
        return fail(error, "%s got \"%s\"; give a time, such as 30, 0.5, 30s, 5m or 2h", flag, text);
    if (*seconds < shortest || *seconds > LONGEST_SECONDS)
        return fail(error, "%s got \"%s\"; give a time from %gs to %gd", flag, text, shortest,
                    LONGEST_SECONDS / 86400);
    return true;
}

bool parse_sample(const char *text, uint32_t *interval, GError **error)
{
    double bytes;
    if (!parse_bytes(text, &bytes) || bytes < 1 || bytes > SAMPLE_INTERVAL_MAX)
        return fail(error, "--sample got \"%s\"; give a size from 1 to 1GiB, such as 4096 or 512k", text);
    *interval = lround(bytes);
    return true;
}

bool parse_keep(const char *text, uint64_t *keep_bytes, GError **error)
{
    double bytes;
    if (!parse_bytes(text, &bytes) || bytes < KEEP_BYTES_MIN || bytes > KEEP_BYTES_MAX)
        return fail(error, "--keep got \"%s\"; give a size from 64k up, such as 500M or 2GiB", text);
    *keep_bytes = (uint64_t)bytes;
    return true;
}

bool parse_leak_rate(const char *text, double *bytes_per_second, GError **error)
{
    return (parse_rate(text, bytes_per_second) && *bytes_per_second > 0 && isfinite(*bytes_per_second)) ||
           fail(error,
                "--fail-on-leak got \"%s\"; give a rate above 0, such as 10MiB/min or 1G/day, or none to "
                "fail on any leak",
                text);
}

bool parse_peak(const char *text, double *bytes, GError **error)
{
    return (parse_bytes(text, bytes) && *bytes >= 1 && isfinite(*bytes)) ||
           fail(error, "--fail-above got \"%s\"; give a size, such as 500M or 2GiB", text);
}
