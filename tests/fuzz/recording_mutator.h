/*
 * The mutator for fuzz_recordings.c. It unpacks a recording, changes one value and packs it again, so that
 * mutants get past gzip, protobuf and JSON parsing to the code that interprets the values.
 */
#pragma once

#include "fuzz.h"

/*
 * Returns the protobuf of an input, which may or may not be gzipped. For a corrupt or very long gzip stream,
 * it returns the start. The caller owns the result.
 */
GByteArray *recording_unzipped(const uint8_t *data, size_t bytes);
