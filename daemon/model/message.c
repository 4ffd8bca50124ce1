#include "daemon/model/message.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/checksum.h"
#include "common/text.h"
#include "daemon/model/validate.h"
#include "proto/protocol.h"

Pb__Error *message_from_error(Pb__Error *storage, const struct error *error)
{
    if (!error || !error->code)
        return NULL;
    storage->code = error->code;
    storage->text = (char *)error->text;
    return storage;
}

void message_to_error(const Pb__Error *wire, struct error *error)
{
    if (wire)
        error_set_received(error, wire->code, wire->text);
    else
        error->code = ERROR_NONE;
}

static struct blob pack_with_room(const void *message, size_t room)
{
    struct blob blob = {.size = protobuf_c_message_get_packed_size(message) + room};
    blob.data = memory_zeroed(blob.size, 1);
    protobuf_c_message_pack(message, blob.data);
    return blob;
}

struct blob message_pack(const void *message)
{
    return pack_with_room(message, 0);
}

void *message_copy(const void *message)
{
    const ProtobufCMessage *base = message;
    struct blob blob = message_pack(message);
    void *copy = protobuf_c_message_unpack(base->descriptor, NULL, blob.size, blob.data);
    free(blob.data);
    return memory_require(copy);
}

bool message_equal(const void *a, const void *b)
{
    struct blob left = message_pack(a);
    struct blob right = message_pack(b);
    bool same = left.size == right.size && memcmp(left.data, right.data, left.size) == 0;
    free(left.data);
    free(right.data);
    return same;
}

void message_free(void *message)
{
    protobuf_c_message_free_unpacked(message, NULL);
}

void messages_free(void *messages, size_t count)
{
    for (size_t i = 0; i < count; i++)
        message_free(((void **)messages)[i]);
    free(messages);
}

struct blob message_seal(const void *message)
{
    struct blob blob = pack_with_room(message, sizeof(checksum));
    size_t size = blob.size - sizeof(checksum);
    checksum sum = checksum_of(blob.data, size);
    memcpy(blob.data + size, &sum, sizeof sum);
    return blob;
}

static bool check_seal(struct blob sealed, uint32_t known_format, struct error *error)
{
    if (sealed.size < sizeof(checksum))
        return fail(error, ERROR_LOST, "it is cut short");
    size_t size = sealed.size - sizeof(checksum);
    checksum sum = checksum_of(sealed.data, size);
    if (memcmp(&sum, sealed.data + size, sizeof sum) != 0)
        return fail(error, ERROR_LOST, "its checksum is wrong");

    Pb__Versioned *versioned = pb__versioned__unpack(NULL, size, sealed.data);
    uint32_t format = versioned ? versioned->format : 0;
    message_free(versioned);
    if (format > known_format)
        return fail(error, ERROR_UNAVAILABLE,
                    "it has format %" PRIu32 ", and this epochd knows up to %" PRIu32
                    "; upgrade epochd",
                    format, known_format);
    return true;
}

void *message_unseal(const ProtobufCMessageDescriptor *type, struct blob sealed,
                     struct error *error)
{
    return message_unseal_up_to(RECORD_FORMAT, type, sealed, error);
}

void *message_unseal_up_to(uint32_t known_format, const ProtobufCMessageDescriptor *type,
                           struct blob sealed, struct error *error)
{
    if (!check_seal(sealed, known_format, error))
        return NULL;
    void *message =
        protobuf_c_message_unpack(type, NULL, sealed.size - sizeof(checksum), sealed.data);
    const ProtobufCMessage *invalid = message ? validate_find_invalid(message) : NULL;
    if (message && !invalid)
        return message;
    if (invalid)
        error_set(error, ERROR_LOST, "the %s in it makes no sense",
                  invalid->descriptor->short_name);
    else
        error_set(error, ERROR_LOST, "it is not a %s", type->short_name);
    message_free(message);
    return NULL;
}

bool position_equal(const Pb__Position *a, const Pb__Position *b)
{
    return a->epoch == b->epoch && a->has_step == b->has_step &&
           (!a->has_step || a->step == b->step);
}

struct position_text position_describe(const Pb__Position *position)
{
    struct position_text out;
    if (position->epoch == INITIAL_EPOCH)
        return (struct position_text){"the start"};
    text_format(out.text, sizeof out.text, "epoch %" PRId64, position->epoch);
    if (position->has_step)
        text_append(out.text, sizeof out.text, ", step %" PRId64, position->step);
    return out;
}

bool save_key_equal(const Pb__SaveKey *a, const Pb__SaveKey *b)
{
    return a->number == b->number && a->alone == b->alone;
}

const Pb__Error *save_refusal_for(const Pb__SaveRefusals *save_refusals, const Pb__SaveKey *key)
{
    if (save_refusals->refusal)
        return save_refusals->refusal;
    return !key->alone && key->number >= save_refusals->missing_from ? save_refusals->missing_rank
                                                                     : NULL;
}

bool checkpoint_has_shard(const Pb__Checkpoint *checkpoint, uint32_t rank, struct error *error)
{
    if (rank < checkpoint->world_size)
        return true;
    return fail(error, ERROR_INVALID,
                "checkpoint %" PRIu64 " has no shard %" PRIu32
                ": it was saved with a world size of %" PRIu32 "; name a shard below that",
                checkpoint->id, rank, checkpoint->world_size);
}
