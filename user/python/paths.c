#include "python/paths.h"

#include <string.h>

GStrv source_roots(const char *working_directory, char *const *arguments)
{
    g_autoptr(GStrvBuilder) roots = g_strv_builder_new();
    if (!working_directory || !g_path_is_absolute(working_directory))
        working_directory = "/";
    while (*arguments && !g_str_has_suffix(*arguments, ".py") && !g_str_equal(*arguments, "-m"))
        arguments++;
    if (*arguments && **arguments != '-') {
        g_autofree char *script = g_canonicalize_filename(*arguments, working_directory);
        g_autofree char *directory = g_path_get_dirname(script);
        g_strv_builder_add(roots, directory);
    }
    g_strv_builder_add(roots, working_directory);
    return g_strv_builder_end(roots);
}

/*
 * Returns the part of the path after site-packages, dist-packages or the standard library's directory, or
 * NULL if it is under none of them.
 */
static const char *after_library_root(const char *path)
{
    static const char *const markers[] = {"/site-packages/", "/dist-packages/", "/lib/python3.",
                                          "/lib64/python3."};
    for (size_t i = 0; i < G_N_ELEMENTS(markers); i++) {
        const char *marker = g_strrstr(path, markers[i]);
        const char *slash = marker ? strchr(marker + strlen(markers[i]) - 1, '/') : NULL;
        if (slash)
            return slash + 1;
    }
    return NULL;
}

char *shorten_path(char *const *roots, const char *path, bool *in_library)
{
    *in_library = g_str_has_prefix(path, "<frozen ");
    if (!g_path_is_absolute(path))
        return g_strdup(path);
    g_autofree char *canonical = g_canonicalize_filename(path, NULL);
    const char *imported = after_library_root(canonical);
    if (imported) {
        *in_library = true;
        return g_strdup(imported);
    }
    /*
     * A file in bin/ without the .py suffix is taken for a launcher that pip has made for an installed
     * program.
     */
    *in_library = g_pattern_match_simple("*/bin/*", canonical) && !g_str_has_suffix(canonical, ".py");
    for (; *roots; roots++) {
        size_t length = strlen(*roots);
        if (g_str_has_prefix(canonical, *roots) && canonical[length] == '/')
            return g_strdup(canonical + length + 1);
    }
    return g_steal_pointer(&canonical);
}
