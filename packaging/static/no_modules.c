/*
 * Stops the static program from loading the host's glibc modules. A static glibc still loads modules for name
 * services and character sets. They are built for the host's glibc, and can crash when they are used with
 * ours. /etc/hosts, DNS, ASCII and UTF-8 work without them.
 */
#include <stddef.h>

/* The linker's --wrap sends every such load here. glibc treats NULL as a module that is not installed. */
void *__wrap___libc_dlopen_mode(const char *name, int mode)
{
    (void)name;
    (void)mode;
    return NULL;
}
