#include "tests/fuzz/structured.h"

#include <string.h>

#include "common/scope.h"
#include "proto/protocol.h"
#include "tests/fuzz/twist.h"

/* libFuzzer calls these. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,
                                 size_t other_size, uint8_t *out, size_t most, unsigned seed);

size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,
                                 size_t other_size, uint8_t *out, size_t most, unsigned seed)
{
    scoped_blob twisted = twist(fuzz_input_type, (struct blob){(uint8_t *)data, size},
                                (struct blob){(uint8_t *)other, other_size}, seed);
    if (twisted.size > most)
        return 0;
    memcpy(out, twisted.data, twisted.size);
    return twisted.size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    return LLVMFuzzerCustomCrossOver(data, size, data, size, data, most, seed);
}

void fuzz_run(char *data, size_t size)
{
    void *input = protobuf_c_message_unpack(fuzz_input_type, NULL, size, (uint8_t *)data);
    if (input)
        fuzz_run_message(input);
    message_free(input);
}

void frames_add_noise(struct blob *stream, ProtobufCBinaryData noise)
{
    if (noise.len == 0)
        return;
    stream->data = memory_require(realloc(stream->data, stream->size + noise.len));
    memcpy(stream->data + stream->size, noise.data, noise.len);
    stream->size += noise.len;
}

void frames_add(struct blob *stream, struct blob body)
{
    uint8_t header[FRAME_HEADER_BYTES];
    frame_put_length(header, (uint32_t)body.size);
    frames_add_noise(stream, (ProtobufCBinaryData){sizeof header, header});
    frames_add_noise(stream, (ProtobufCBinaryData){body.size, body.data});
}

void frames_add_message(struct blob *stream, const void *message)
{
    scoped_blob packed = message_pack(message);
    frames_add(stream, packed);
}
