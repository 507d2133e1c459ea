/* Files of debugging information that are installed apart from their code. Nothing is downloaded. */
#pragma once

#include "elf/binary.h"
#include "proc/target_fs.h"

/* Where gdb looks, in the process's own root. NULL unless one matches. `path` is the binary's. */
struct binary *debug_file_of(const struct binary *binary, const char *path, const struct target_fs *fs);

/* The file that dwz has made of what several debug files share. */
struct binary *debug_file_shared(const char *path, GBytes *build_id, const struct target_fs *fs);
