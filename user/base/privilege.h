/* Checks the privileges of the profiler itself. Any thread may call these functions. */
#pragma once

#include <linux/capability.h>
#include <stdbool.h>

/*
 * Returns whether the profiler is in the initial user namespace, or true if that cannot be determined.
 * Capabilities in any other user namespace give no access to BPF or to other processes' page tables.
 */
bool is_in_initial_user_namespace(void);

/* Returns whether a capability, such as CAP_SYS_ADMIN, is in the calling thread's effective set. */
bool has_capability(int capability);

/*
 * Returns advice with which to end a "permission denied" message. The text is never freed, and errno is
 * preserved.
 */
const char *privilege_advice(void);
