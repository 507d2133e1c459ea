/* The comment of a recording. It names a frame by the id of its location, which is its place in `frames` + 1.
 */
#pragma once

#include "base/json.h"
#include "recording/recording.h"

/* `ids` maps each frame to its id. */
char *metadata_write(const struct snapshot *snapshot, const GPtrArray *frames, GHashTable *ids);

/* Checks that it is ours, and of a version that can be read. */
json_object *metadata_parse(const char *text, GError **error);

/* With empty holders and an empty part for the GPUs, if the comment has those. */
struct snapshot *metadata_new_snapshot(json_object *metadata);

/* Sets the frame's short path and whether it is in a library or native, from its path. */
bool metadata_describe_file(json_object *metadata, struct frame *frame);

/* Into the snapshot that was made for it. Returns false if it is damaged. */
bool metadata_read(json_object *metadata, const GPtrArray *frames, struct snapshot *snapshot);
