/* For a target whose input is a message of input.proto, which is then mutated field by field. */
#pragma once

#include "daemon/model/message.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/input.pb-c.h"

/* The target defines these, in place of fuzz_run(). It may change the message. */
extern const ProtobufCMessageDescriptor *const fuzz_input_type;
void fuzz_run_message(void *input);

#define scoped_blob SCOPED(blob_free) struct blob

static inline void blob_free(struct blob *blob)
{
    free(blob->data);
}

/* These append to a stream of frames. Noise has no length before it. */
void frames_add(struct blob *stream, struct blob body);
void frames_add_message(struct blob *stream, const void *message);
void frames_add_noise(struct blob *stream, ProtobufCBinaryData noise);
