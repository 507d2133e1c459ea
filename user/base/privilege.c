#include "base/privilege.h"

#include <errno.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <glib.h>

/* The kernel's PROC_USER_INIT_INO. */
#define INITIAL_USER_NAMESPACE_INODE 0xeffffffdU

bool is_in_initial_user_namespace(void)
{
    struct stat status;
    return stat("/proc/self/ns/user", &status) != 0 || status.st_ino == INITIAL_USER_NAMESPACE_INODE;
}

bool has_capability(int capability)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    syscall(SYS_capget, &header, sets);
    return sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability);
}

const char *privilege_advice(void)
{
    if (geteuid() == 0)
        return "run `pyheapbpf doctor` to see which privilege is missing";
    /* Callers pass this result and g_strerror(errno) to the same call, and C may evaluate either first. */
    int saved_errno = errno;
    /* The advice gives the full path, because sudo's PATH has no virtual environment and no ~/.local/bin. */
    g_autofree char *program = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *quoted = g_shell_quote(program ? program : program_invocation_name);
    g_autofree char *advice = g_strdup_printf("run with sudo, as `sudo %s ...`", quoted);
    const char *interned = g_intern_string(advice);
    errno = saved_errno;
    return interned;
}
