#include "probe/image.h"

#include "base/blocking.h"
#include "base/descriptor.h"
#include "proc/identity.h"
#include "python/entry_point.h"
#include "python/paths.h"
#include "python/process_name.h"

static GStrv own_source_roots(const struct image *image)
{
    scoped_fd directory = process_open_entry(image->process, "cwd", O_PATH);
    g_autofree char *link = descriptor_path(directory);
    g_autofree char *working_directory = g_file_read_link(link, NULL);
    return source_roots(working_directory, image->arguments);
}

/* A process that was running before the attach counts as a fork if it has the same arguments as its parent.
 */
static const char *role_of(const struct image *image, const struct image *source)
{
    if (!source)
        return NULL;
    bool is_fork = image->start.cause == STARTED_BEFORE_ATTACH
                       ? g_strv_equal((const char **)image->arguments, (const char **)source->arguments)
                       : image->start.cause != STARTED_BY_EXEC;
    return is_fork ? "worker" : multiprocessing_role(image->arguments);
}

/* Returns when the image started, since the Unix epoch. A second is added, because the kernel gives the start
 * of a process only in clock ticks. */
static double started_seconds(const struct image *image)
{
    double age = image->start.cause == STARTED_BEFORE_ATTACH
                     ? process_age_seconds(image->process)
                     : (double)g_get_monotonic_time() / G_USEC_PER_SEC - (double)image->start.time_ns / 1e9;
    return (double)g_get_real_time() / G_USEC_PER_SEC - age + 1;
}

struct image *image_new(uint32_t number, uint32_t slot, struct image_start start, struct process *process,
                        const struct image *source)
{
    struct image *image = g_atomic_rc_box_new(struct image);
    *image = (struct image){
        number, slot, start, process, .python.process = process, .arguments = process_arguments(process)};
    image->role = role_of(image, source);
    image->family = image->role ? g_strdup(source->family) : program_name(image->arguments);
    image->source_roots = image->role ? g_strdupv(source->source_roots) : own_source_roots(image);
    image->unread_script = image->role ? g_strdup(source->unread_script)
                                       : console_script_path(image->source_roots, image->arguments);
    if (!blocking_is_forbidden)
        image_set_console_package(image, image_read_console_package(image));
    image->loaded_seconds = image->role ? source->loaded_seconds : started_seconds(image);
    bool is_fork = start.cause == STARTED_BY_FORK && source;
    image->rank = is_fork ? source->rank : process_rank(process);
    image->cgroups = g_strdup(source ? source->cgroups : "");
    if (!is_fork)
        image_refresh_cgroups(image);
    if (is_fork && source->plan)
        image_set_plan(image, attach_plan_ref(source->plan));
    return image;
}

struct image *image_ref(struct image *image)
{
    return g_atomic_rc_box_acquire(image);
}

static void image_clear(gpointer pointer)
{
    struct image *image = pointer;
    target_fs_free(image->fs);
    g_free(image->cgroups);
    g_free(image->family);
    g_free(image->unread_script);
    g_strfreev(image->source_roots);
    g_strfreev(image->arguments);
    attach_plan_free(image->plan);
    process_free(image->process);
}

void image_free(struct image *image)
{
    if (image)
        g_atomic_rc_box_release_full(image, image_clear);
}

void image_set_plan(struct image *image, struct attach_plan *plan)
{
    g_assert(!image->plan);
    image->plan = plan;
    image->python = plan->python;
    image->python.process = image->process;
    image_refresh_fs(image);
}

char *image_read_console_package(const struct image *image)
{
    if (!image->unread_script)
        return NULL;
    struct target_fs *fs = target_fs_new(image->process);
    char *package = console_script_package(fs, image->unread_script);
    target_fs_free(fs);
    return package;
}

void image_set_console_package(struct image *image, char *package)
{
    g_clear_pointer(&image->unread_script, g_free);
    if (package)
        source_roots_set_console_package(image->source_roots, package);
}

void image_refresh_fs(struct image *image)
{
    struct target_fs *fresh = target_fs_new(image->process);
    if (!fresh)
        return;
    target_fs_free(image->fs);
    image->fs = fresh;
}

void image_refresh_cgroups(struct image *image)
{
    g_autoptr(GString) fresh = process_entry(image->process, "cgroup");
    /* For a process that is exiting, the kernel shows the root of each hierarchy. */
    if (!process_has_memory(image->process))
        return;
    g_free(image->cgroups);
    image->cgroups = g_strdup(fresh->str);
}

char *image_absolute_path(const struct image *image, const char *path)
{
    const char *working_directory = image->source_roots[g_strv_length(image->source_roots) - 1];
    return g_path_is_absolute(path) ? g_strdup(path) : g_build_filename(working_directory, path, NULL);
}

char *image_name(const struct image *image)
{
    return g_strjoin(" ", image->family, image->role, NULL);
}

char *image_label(const struct image *image, bool is_merged)
{
    g_autofree char *name = image_name(image);
    return is_merged ? g_strdup_printf("[process %s]", name)
                     : g_strdup_printf("[process %s, pid %u]", name, image->start.pid);
}
