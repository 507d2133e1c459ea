#include "capture/doctor_result.h"

#include <assert.h>

static void check_clear(gpointer pointer)
{
    struct check *check = pointer;
    g_free(check->text);
    g_free(check->docker);
    g_free(check->kubernetes);
}

GArray *doctor_result_new(void)
{
    GArray *checks = g_array_new(FALSE, FALSE, sizeof(struct check));
    g_array_set_clear_func(checks, check_clear);
    return checks;
}

struct check *doctor_result_add(GArray *checks, const char *topic, enum outcome outcome, const char *format,
                                ...)
{
    va_list arguments;
    va_start(arguments, format);
    struct check check = {topic, outcome, .text = g_strdup_vprintf(format, arguments)};
    va_end(arguments);
    g_array_append_val(checks, check);
    return &g_array_index(checks, struct check, checks->len - 1);
}

void check_set_container_fix(struct check *check, const char *docker, const char *kubernetes)
{
    assert(!check->docker && !check->kubernetes);
    check->docker = g_strdup(docker);
    check->kubernetes = g_strdup(kubernetes);
}
