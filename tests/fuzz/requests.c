/*
 * Clients send any requests in any order. The library can read every reply, which holds only text;
 * the nodes stop when told; and nothing is left of the workers' directories.
 */
#include <pb_decode.h>

#include "daemon/io/fs.h"
#include "proto/wire.pb.h"
#include "tests/fuzz/play.h"
#include "tests/fuzz/twist.h"

const ProtobufCMessageDescriptor *const fuzz_input_type = &pb__script__descriptor;

static void expect_only_text(const ProtobufCMessage *message)
{
    for (size_t i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        for (size_t j = 0; j < field_count(message, field); j++) {
            if (field->type == PROTOBUF_C_TYPE_STRING)
                expect_text(*(char **)field_value(message, field, j));
            else if (field->type == PROTOBUF_C_TYPE_MESSAGE)
                expect_only_text(*(void **)field_value(message, field, j));
        }
    }
}

static void check_reply(struct blob packed, const Pb__Reply *reply)
{
    static pb_Reply decoded;
    pb_istream_t in = pb_istream_from_buffer(packed.data, packed.size);
    expect(packed.size <= LIMIT_FRAME_BYTES && pb_decode(&in, pb_Reply_fields, &decoded));
    expect_only_text(&reply->base);
}

void fuzz_run_message(void *input)
{
    const Pb__Script *script = input;
    struct world world = {.host_count = script->lone ? 1 : HOSTS,
                          .has_archive = script->archive,
                          .is_strict = script->strict,
                          .on_reply = check_reply};
    bool stopped = play(&world, script->steps, script->n_steps);
    expect(stopped);

    scoped_names litter = {0};
    world_list_files("*/users/*/{work,temp}/*", &litter);
    expect(litter.count == 0);
}
