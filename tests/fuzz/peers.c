/*
 * Among the nodes' real messages come twisted ones. A node that holds the cluster key is trusted,
 * so it may lead a job astray; but it may not crash another node, or harm its memory.
 */
#include "common/scope.h"
#include "tests/fuzz/play.h"
#include "tests/fuzz/twist.h"

enum {
    ONE_IN = 5,
    TAMPERED_STEPS = 1500,
};

const ProtobufCMessageDescriptor *const fuzz_input_type = &pb__tampered_script__descriptor;

/* A number that is no field's stands for one that is. */
static bool is_of_kind(const Pb__Peer *message, uint32_t kind)
{
    const ProtobufCMessageDescriptor *type = message->base.descriptor;
    if (!protobuf_c_message_descriptor_get_field(type, kind))
        kind = type->fields[kind % type->n_fields].id;
    return message->body_case == kind;
}

static bool tamper(struct world *world, struct host *from, struct host *to, struct blob packed)
{
    const Pb__TamperedScript *script = world->context;
    /* Answers to twisted messages are twisted in their turn, which would have no end. */
    if (world->steps > TAMPERED_STEPS)
        return true;
    Pb__Peer *message = memory_require(pb__peer__unpack(NULL, packed.size, packed.data));
    bool arrives = true;
    for (size_t i = 0; i < script->n_tamperings; i++) {
        Pb__Tampering *tampering = script->tamperings[i];
        unsigned seed = (unsigned)rand_r(&tampering->twist);
        if (tampering->has_kind ? !is_of_kind(message, tampering->kind) : seed % ONE_IN != 0)
            continue;
        size_t victim = (size_t)(to - world->hosts) ^ (tampering->astray != 0);
        world_post(world, &world->hosts[!victim], &world->hosts[victim],
                   twist(&pb__peer__descriptor, packed, packed, seed));
        arrives &= !tampering->instead || from == to;
    }
    message_free(message);
    return arrives;
}

void fuzz_run_message(void *input)
{
    const Pb__TamperedScript *script = input;
    struct world world = {.host_count = HOSTS,
                          .has_archive = script->archive,
                          .on_message = tamper,
                          .context = input};
    play(&world, script->steps, script->n_steps);
}
