#include "python/entry_point.h"

#include <math.h>
#include <string.h>

#include "base/blocking.h"
#include "base/thread.h"
#include "python/process_name.h"

/* The console scripts of pip, uv, conda and Poetry have about ten lines. */
#define CONSOLE_SCRIPT_LINES_MAX 24
#define READ_TIMEOUT_US G_USEC_PER_SEC
/* Bounds the threads that a hung file system can hold. */
#define READERS_MAX 4

/* These load an application that their command line names. Each is a tool too. */
static const char *const servers[] = {
    "celery",   "daphne", "dramatiq", "fastapi", "flask", "granian",  "gunicorn", "hypercorn",
    "litestar", "quart",  "sanic",    "uvicorn", "uwsgi", "waitress", NULL,
};

/* Patterns for the packages that run other people's code, or that many distributions share. */
/* clang-format off */
static const char *const tools[] = {
    "IPython", "_pytest", "accelerate", "airflow", "azure", "bokeh", "colossalai", "composer", "conda",
    "coverage", "dask", "debugpy", "deepspeed", "distributed", "django", "google", "gradio", "horovod",
    "hydra", "ipdb", "ipykernel*", "ipyparallel", "jax", "joblib", "jupyter*", "keras", "lightning*",
    "line_profiler", "loky", "luigi", "marimo", "memray", "mlflow", "mpi4py", "nbclient", "nbconvert",
    "nose*", "notebook", "nvidia", "panel", "papermill", "pip", "pkg_resources", "poetry", "prefect",
    "pydevd*", "pyinstrument", "pyspark", "pytest", "pytorch_lightning", "ray", "rq", "scalene", "scrapy",
    "setuptools", "spyder_kernels", "streamlit", "submitit", "tensorflow", "torch", "torch_xla", "torchx",
    "tornado", "tox", "transformers", "twisted", "wandb", "xdist",
};
/* clang-format on */

bool is_package_name(const char *text)
{
    bool starts_part = true;
    for (; *text; text++) {
        bool is_letter = g_ascii_isalpha(*text) || *text == '_' || (guchar)*text > 0x7f;
        if (!is_letter && (starts_part || !(g_ascii_isdigit(*text) || *text == '-' || *text == '.')))
            return false;
        starts_part = *text == '.';
    }
    return !starts_part;
}

char *entry_package_of(const char *module)
{
    g_autofree char *package = g_strndup(module, strcspn(module, "./:"));
    for (size_t i = 0; i < G_N_ELEMENTS(tools); i++) {
        if (g_pattern_match_simple(tools[i], package))
            return NULL;
    }
    return is_package_name(package) && !g_strv_contains(servers, package) ? g_steal_pointer(&package) : NULL;
}

static void add_package_of(GStrvBuilder *packages, const char *module)
{
    g_autofree char *package = entry_package_of(module);
    if (package)
        g_strv_builder_add(packages, package);
}

/* The name may go on, as in "waitress-serve", or in the process title "gunicorn: master [shop:app]". */
static bool is_server(char *const *arguments)
{
    g_autofree char *name = program_name(arguments);
    name[strcspn(name, ".:-")] = '\0';
    return g_strv_contains(servers, name);
}

/* Returns whether the word has the form MODULE:NAME or MODULE:NAME(...), and is not an address. */
static bool names_application(const char *word)
{
    const char *colon = strchr(word, ':');
    if (!colon || g_str_has_prefix(word, "unix:"))
        return false;
    g_autofree char *module = g_strndup(word, colon - word);
    g_autofree char *name = g_strndup(colon + 1, strcspn(colon + 1, "("));
    return is_package_name(module) && is_package_name(name);
}

void entry_packages_add(GStrvBuilder *packages, char *const *arguments)
{
    const char *module = python_program_of(arguments).module;
    if (module)
        add_package_of(packages, module);
    if (!is_server(arguments))
        return;
    g_autofree char *line = g_strjoinv(" ", (char **)arguments);
    g_auto(GStrv) words = g_strsplit_set(line, " =[]", 0);
    for (size_t i = 1; words[i - 1] && words[i]; i++) {
        if (names_application(words[i]) || g_str_equal(words[i - 1], "-A") ||
            g_str_equal(words[i - 1], "--app"))
            add_package_of(packages, words[i]);
    }
}

/*
 * Looks for `from MODULE import NAME` and then `sys.exit(NAME`. The second line tells a generated script from
 * one that a person wrote, whose imports are libraries.
 */
static char *read_console_script(const struct target_fs *fs, const char *path)
{
    g_autofree char *module = NULL, *call = NULL;
    for (int32_t number = 1; number <= CONSOLE_SCRIPT_LINES_MAX; number++) {
        g_autofree char *line = target_fs_read_line(fs, path, number, INFINITY);
        if (line && call && g_str_has_prefix(line, call))
            return entry_package_of(module);
        g_auto(GStrv) words = g_strsplit(line ? line : "", " ", 0);
        if (g_strv_length(words) != 4 || !g_str_equal(words[0], "from") || !g_str_equal(words[2], "import"))
            continue;
        g_free(module);
        g_free(call);
        module = g_strdup(words[1]);
        call = g_strconcat("sys.exit(", words[3], NULL);
    }
    return NULL;
}

/* The reader thread owns this, and a reference to each part. */
struct script_request {
    struct target_fs *fs;
    char *path;
    GAsyncQueue *answer; /* gets the package, or an empty string */
};

static gint readers;

static gpointer answer_request(gpointer pointer)
{
    g_autofree struct script_request *request = pointer;
    thread_block_signals();
    char *package = read_console_script(request->fs, request->path);
    target_fs_free(request->fs);
    g_free(request->path);
    g_atomic_int_add(&readers, -1);
    g_async_queue_push(request->answer, package ? package : g_strdup(""));
    g_async_queue_unref(request->answer);
    return NULL;
}

char *console_script_package(struct target_fs *fs, const char *path)
{
    assert_may_block();
    if (!fs || g_atomic_int_get(&readers) >= READERS_MAX)
        return NULL;
    g_atomic_int_inc(&readers);
    g_autoptr(GAsyncQueue) answer = g_async_queue_new_full(g_free);
    struct script_request request = {target_fs_ref(fs), g_strdup(path), g_async_queue_ref(answer)};
    g_thread_unref(g_thread_new("console-script", answer_request, g_memdup2(&request, sizeof(request))));
    g_autofree char *package = g_async_queue_timeout_pop(answer, READ_TIMEOUT_US);
    return package && *package ? g_steal_pointer(&package) : NULL;
}
