/* The sentences on GPU memory that the summary, the JSON and the page share. Each takes a snapshot's `gpu`.
 */
#pragma once

#include "profile/snapshot.h"

/* "On 2 GPUs, torch's tensors grew 1.20 GiB in 30 s, by 41.0 MiB/s." Or why nothing is known. */
char *describe_gpus(const struct snapshot *gpu);

/* "gpu 0: 9.20 GiB allocated of 11.0 GiB reserved; at most 10.1 GiB of 11.0 GiB." */
char *describe_device(const struct snapshot *gpu, int index);

/* "torch: +1.20 GiB = held 1.30 GiB - older memory freed 102 MiB. It had 8.00 GiB." */
char *describe_gpu_breakdown(const struct snapshot *gpu);

/* NULL unless there has been an out-of-memory error. */
char *describe_failure(const struct snapshot *gpu);
