#include "proc/identity.h"

#include <string.h>

/* Docker, containerd, CRI-O and Podman all name a container's cgroup for its id. */
#define ID_DIGITS 64
#define SHORT_ID_DIGITS 12
#define RANK_VARIABLE "RANK="

const char *host_name(void)
{
    const char *name = g_getenv("PYHEAPBPF_HOST");
    return name && *name ? name : g_get_host_name();
}

/* Nested containers give several ids. The last one is the innermost container's. */
char *container_id_of(const char *cgroups)
{
    const char *id = "";
    for (size_t digits; *cgroups; cgroups += MAX(digits, 1)) {
        digits = strspn(cgroups, "0123456789abcdef");
        id = digits == ID_DIGITS ? cgroups : id;
    }
    return g_strndup(id, SHORT_ID_DIGITS);
}

int64_t process_rank(const struct process *process)
{
    g_autoptr(GString) variables = process_entry(process, "environ");
    for (const char *at = variables->str; at < variables->str + variables->len; at += strlen(at) + 1) {
        gint64 rank;
        if (g_str_has_prefix(at, RANK_VARIABLE) &&
            g_ascii_string_to_signed(at + strlen(RANK_VARIABLE), 10, 0, G_MAXINT32, &rank, NULL))
            return rank;
    }
    return -1;
}
