#include "base/units.h"

#include <math.h>
#include <string.h>

#define SLOW_BYTES_PER_SECOND (10 << 10)
#define HOUR 3600
#define DAY 86400

static const char *const size_units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};

struct short_text short_text(const char *format, ...)
{
    struct short_text result;
    va_list arguments;
    va_start(arguments, format);
    g_vsnprintf(result.text, sizeof(result.text), format, arguments);
    va_end(arguments);
    return result;
}

static int unit_of(double bytes)
{
    int unit = 0;
    while (unit < (int)G_N_ELEMENTS(size_units) - 1 && fabs(ldexp(bytes, -10 * unit)) >= 999.5)
        unit++;
    return unit;
}

struct short_text as_size(double bytes)
{
    int unit = unit_of(bytes);
    double value = ldexp(bytes, -10 * unit);
    int decimals = !unit || fabs(value) >= 99.95 ? 0 : fabs(value) >= 9.995 ? 1 : 2;
    /* Halves are rounded up, to match the script of the HTML report. printf() would round them to even. */
    double scale = pow(10, decimals);
    return short_text("%.*f %s", decimals, round(value * scale) / scale, size_units[unit]);
}

struct short_text as_error(double error_bytes, double bytes)
{
    double value = ldexp(error_bytes, -10 * unit_of(bytes));
    if (error_bytes < bytes / 200)
        return short_text("%s", "");
    return short_text("±%.*f", value >= 9.95 ? 0 : value >= 0.095 ? 1 : 2, value);
}

struct short_text as_rate(double bytes_per_second)
{
    if (bytes_per_second < SLOW_BYTES_PER_SECOND)
        return short_text("%s/h", as_size(bytes_per_second * HOUR).text);
    return short_text("%s/s", as_size(bytes_per_second).text);
}

struct short_text as_duration(double seconds)
{
    static const struct {
        double below, seconds;
        const char *name;
    } units[] = {{0.0995, 0.001, "ms"}, {99.5, 1, "s"},           {99.5 * 60, 60, "min"},
                 {2 * DAY, HOUR, "h"},  {730 * DAY, DAY, "days"}, {INFINITY, 365.25 * DAY, "years"}};
    size_t unit = 0;
    while (unit < G_N_ELEMENTS(units) - 1 && seconds >= units[unit].below)
        unit++;
    double value = seconds / units[unit].seconds;
    return short_text(value < 9.95 ? "%.2g %s" : "%.0f %s", value, units[unit].name);
}

struct short_text as_count(double count)
{
    g_autoptr(GString) digits = g_string_new(short_text("%.0f", count).text);
    for (gssize at = (gssize)digits->len - 3; at > 0; at -= 3)
        g_string_insert_c(digits, at, ',');
    return short_text("%s", digits->str);
}

char *format_utc_time(int64_t ms_since_epoch, const char *pattern)
{
    g_autoptr(GDateTime) time = g_date_time_new_from_unix_utc(ms_since_epoch / 1000);
    g_autofree char *seconds = g_date_time_format(time, pattern);
    return g_strdup_printf("%s.%03dZ", seconds, (int)(ms_since_epoch % 1000));
}
