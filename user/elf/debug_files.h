/*
 * Finds separate debug files, such as those that -dbg and -debuginfo packages install. It searches only the
 * target's own file system, and downloads nothing. Any thread may call these functions, but not under the
 * collect lock.
 */
#pragma once

#include "elf/binary.h"
#include "proc/target_fs.h"

/*
 * Returns the debug file of `binary`, whose path in the target is `path`. It looks where gdb does: by build
 * id under /usr/lib/debug, and then by the name in .gnu_debuglink. The caller owns the result, which is NULL
 * if no file matches. It uses binary_elf(), so no other thread may be using `binary`.
 */
struct binary *debug_file_of(const struct binary *binary, const char *path, const struct target_fs *fs);

/*
 * Returns the supplementary file in which dwz has put the DWARF that several debug files share. `path` and
 * `build_id` come from .gnu_debugaltlink. The caller owns the result, which is NULL if no file matches.
 */
struct binary *debug_file_shared(const char *path, GBytes *build_id, const struct target_fs *fs);
