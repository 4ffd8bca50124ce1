/* Building, copying and storing protobuf-c messages. */
#pragma once

#include "daemon/base/memory.h"
#include "proto/peer.pb-c.h"

/* An initializer: `Pb__Vote vote = MESSAGE(vote, .id = 7);`. */
#define MESSAGE(type, ...)                                                                         \
    {                                                                                              \
        .base = PROTOBUF_C_MESSAGE_INIT(&pb__##type##__descriptor), __VA_ARGS__                    \
    }

#define EMPTY_MESSAGE (&(Pb__Empty)PB__EMPTY__INIT)

/* The wire form of a struct error, or NULL if it holds none. Lives until the end of the block. */
#define WIRE_ERROR(error) message_from_error(&(Pb__Error)PB__ERROR__INIT, error)
Pb__Error *message_from_error(Pb__Error *storage, const struct error *error);
/* Clears `error` if `wire` is NULL. */
void message_to_error(const Pb__Error *wire, struct error *error);

/* The arguments that are `void *` take any message type. */
struct blob message_pack(const void *message);
NEVER_NULL void *message_copy(const void *message);
bool message_equal(const void *a, const void *b);
/* For what was unpacked or copied. Accepts NULL. */
void message_free(void *message);
/* For an array of such messages, which goes too. */
void messages_free(void *messages, size_t count);

enum {
    /* Of manifests, indexes and catalog records. */
    RECORD_FORMAT = 1,
    /* Of an index that has only the changes since another. */
    INDEX_CHANGES_FORMAT = 2,
};

/* A stored message is followed by its checksum. */
struct blob message_seal(const void *message);
/* Fails with Lost for damage or nonsense, and with Unavailable for a format that is too new. */
void *message_unseal(const ProtobufCMessageDescriptor *type, struct blob sealed,
                     struct error *error);
/* The same, for a reader that knows formats beyond RECORD_FORMAT. */
void *message_unseal_up_to(uint32_t known_format, const ProtobufCMessageDescriptor *type,
                           struct blob sealed, struct error *error);

bool position_equal(const Pb__Position *a, const Pb__Position *b);

struct position_text {
    char text[64];
};

/* "epoch 3" or "epoch 3, step 20". */
struct position_text position_describe(const Pb__Position *position);

bool save_key_equal(const Pb__SaveKey *a, const Pb__SaveKey *b);
/* Why a save with this key cannot succeed, or NULL. */
const Pb__Error *save_refusal_for(const Pb__SaveRefusals *save_refusals, const Pb__SaveKey *key);

bool checkpoint_has_shard(const Pb__Checkpoint *checkpoint, uint32_t rank, struct error *error);
