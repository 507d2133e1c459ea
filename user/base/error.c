#include "base/error.h"

static GQuark domain(void)
{
    return g_quark_from_static_string("pyheapbpf");
}

bool fail(GError **error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_propagate_error(error, g_error_new_valist(domain(), ERROR_FAILED, format, arguments));
    va_end(arguments);
    return false;
}

bool fail_as(GError **error, enum error_kind kind, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_propagate_error(error, g_error_new_valist(domain(), kind, format, arguments));
    va_end(arguments);
    return false;
}

bool error_is(const GError *error, enum error_kind kind)
{
    return g_error_matches(error, domain(), kind);
}
