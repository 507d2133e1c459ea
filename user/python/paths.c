#include "python/paths.h"

#include <string.h>

#include "python/entry_point.h"
#include "python/process_name.h"

static char *const *own_packages;

void source_roots_set_own_packages(char *const *packages)
{
    own_packages = packages;
}

/* Returns the part of the path after the directory whose name starts like `marker`, or NULL. */
static const char *after_directory(const char *path, const char *marker)
{
    const char *found = g_strrstr(path, marker);
    const char *slash = found ? strchr(found + strlen(marker) - 1, '/') : NULL;
    return slash ? slash + 1 : NULL;
}

static const char *after_site_packages(const char *path)
{
    const char *rest = after_directory(path, "/site-packages/");
    return rest ? rest : after_directory(path, "/dist-packages/");
}

static const char *after_standard_library(const char *path)
{
    const char *rest = after_directory(path, "/lib/python3.");
    return rest ? rest : after_directory(path, "/lib64/python3.");
}

/* A file in bin/ without the .py suffix is taken for a script that pip has made for an installed program. */
static bool is_console_script(const char *path)
{
    return g_pattern_match_simple("*/bin/*", path) && !g_str_has_suffix(path, ".py");
}

/* Returns the absolute path of the script that Python itself runs, or NULL. */
static char *script_path(const char *working_directory, char *const *arguments)
{
    const char *script = python_program_of(arguments).script;
    return script ? g_canonicalize_filename(script, working_directory) : NULL;
}

static void add_packages(GStrvBuilder *roots, const char *working_directory, char *const *arguments)
{
    /* The first entry is reserved for source_roots_set_console_package(). */
    g_strv_builder_add(roots, "");
    entry_packages_add(roots, arguments);
    g_autofree char *script = script_path(working_directory, arguments);
    const char *installed = script ? after_site_packages(script) : NULL;
    g_autofree char *package = installed ? entry_package_of(installed) : NULL;
    if (package)
        g_strv_builder_add(roots, package);
    if (own_packages)
        g_strv_builder_addv(roots, (const char **)own_packages);
}

GStrv source_roots(const char *working_directory, char *const *arguments)
{
    g_autoptr(GStrvBuilder) roots = g_strv_builder_new();
    if (!working_directory || !g_path_is_absolute(working_directory))
        working_directory = "/";
    add_packages(roots, working_directory, arguments);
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

char *console_script_path(char *const *roots, char *const *arguments)
{
    g_autofree char *script = script_path(roots[g_strv_length((char **)roots) - 1], arguments);
    return script && is_console_script(script) ? g_steal_pointer(&script) : NULL;
}

void source_roots_set_console_package(GStrv roots, char *package)
{
    g_free(roots[0]);
    roots[0] = package;
}

/*
 * Returns whether a path relative to site-packages is in the package. The package may be spelled as pip
 * spells it: in any case, and with a dash for an underscore or a dot.
 */
static bool is_in_package(const char *path, const char *package)
{
    for (; *package; package++, path++) {
        bool matches = *package == '.'   ? *path == '/'
                       : *package == '-' ? *path && strchr("_-/", *path)
                                         : g_ascii_tolower(*package) == g_ascii_tolower(*path);
        if (!matches)
            return false;
    }
    return *path == '/' || g_str_equal(path, ".py");
}

static bool is_in_own_package(char *const *roots, const char *path)
{
    for (; *roots && !g_path_is_absolute(*roots); roots++) {
        if (**roots && is_in_package(path, *roots))
            return true;
    }
    return false;
}

char *shorten_path(char *const *roots, const char *path, bool *in_library)
{
    *in_library = g_str_has_prefix(path, "<frozen ");
    if (!g_path_is_absolute(path))
        return g_strdup(path);
    g_autofree char *canonical = g_canonicalize_filename(path, NULL);
    const char *installed = after_site_packages(canonical);
    const char *imported = installed ? installed : after_standard_library(canonical);
    if (imported) {
        *in_library = !installed || !is_in_own_package(roots, installed);
        return g_strdup(imported);
    }
    *in_library = is_console_script(canonical);
    for (; *roots; roots++) {
        size_t length = strlen(*roots);
        if (g_path_is_absolute(*roots) && g_str_has_prefix(canonical, *roots) && canonical[length] == '/')
            return g_strdup(canonical + length + 1);
    }
    return g_steal_pointer(&canonical);
}
