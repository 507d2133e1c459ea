/*
 * A recording's metadata: one JSON object, in the pprof comment, with everything that pprof has no field for.
 *
 * The metadata refers to a frame by its pprof location id. `frames` has the frame of location N at index N -
 * 1, and `ids` maps each frame to its id. Any thread may call these functions.
 */
#pragma once

#include "base/json.h"
#include "recording/recording.h"

/* Returns the text of the comment, which the caller frees. */
char *metadata_write(const struct snapshot *snapshot, const GPtrArray *frames, GHashTable *ids);

/*
 * Parses a comment. The caller owns the result. Returns NULL and sets `error` if pyheapbpf did not write the
 * comment, if its format version is too new, or if it is damaged or too large.
 */
json_object *metadata_parse(const char *text, GError **error);

/*
 * Returns an empty snapshot, which the caller frees. It has empty holders if the metadata has a scan, and an
 * empty GPU snapshot if the metadata has GPUs.
 */
struct snapshot *metadata_new_snapshot(json_object *metadata);

/*
 * Looks up frame->path, and sets the frame's short_path, in_library and is_native. The short path belongs to
 * `metadata`. Returns false if the path is not listed.
 */
bool metadata_describe_file(json_object *metadata, struct frame *frame);

/*
 * Fills in a snapshot from metadata_new_snapshot(). Returns false if the metadata is damaged; the snapshot is
 * then only good for freeing.
 */
bool metadata_read(json_object *metadata, const GPtrArray *frames, struct snapshot *snapshot);
