/*
 * The sentences about GPU memory that the summary, the JSON, the HTML page and stderr share. Each function
 * takes the `gpu` member of a snapshot.
 *
 * Each sentence is one line of printable text. The caller owns every `char *` and GStrv that is returned. Any
 * thread may call these functions.
 */
#pragma once

#include "profile/snapshot.h"

/*
 * Returns the headline, such as "On 2 GPUs, torch's tensors grew 1.20 GiB in 30 s.", or says why no GPU
 * memory was seen.
 */
char *describe_gpus(const struct snapshot *gpu);

/*
 * Returns one device's totals: "gpu 0: 9.20 GiB allocated of 11.0 GiB reserved; peak 10.1 GiB of 11.0 GiB."
 */
char *describe_device(const struct snapshot *gpu, int index);

/*
 * Compares the profile with torch's own total: "Breakdown of +1.20 GiB: +1.30 GiB new and still held, -102
 * MiB freed from before the attach. Tensors held 8.00 GiB at the attach."
 */
char *describe_gpu_breakdown(const struct snapshot *gpu);

/* Describes torch's last out-of-memory error. Returns NULL if there has been none. */
char *describe_failure(const struct snapshot *gpu);
