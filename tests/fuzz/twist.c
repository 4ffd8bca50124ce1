#include "tests/fuzz/twist.h"

#include <math.h>
#include <string.h>

#include "common/scope.h"
#include "tests/fuzz/fuzz.h"

/* All memory lasts until the end of the twist, so messages can share their parts. */
struct twisting {
    unsigned seed;
    ProtobufCMessage *donor;
    void **blocks;
    size_t block_count;
};

typedef const ProtobufCFieldDescriptor field_type;

static const char *const words[] = {
    "",   "backup", "pinned", "best", "loss", "job",  "other",    "n0",       "n1",
    "..", "../",    "/",      "a",    "a/",   "\x1b", "\xc3\xa9", "\xc2\x9b", "\xff",
};
static const size_t lengths[] = {LIMIT_NAME_BYTES, LIMIT_TOKEN_BYTES, LIMIT_TEXT_BYTES,
                                 LIMIT_JOB_NAME_BYTES};
static const size_t counts[] = {LIMIT_SAVES_IN_FLIGHT, LIMIT_SERIES, LIMIT_METRICS};
static const uint64_t edges[] = {100,        4096,      60000,      LIMIT_WORLD_SIZE, INT32_MAX,
                                 UINT32_MAX, INT64_MAX, UINT64_MAX, UINT64_C(1) << 63};
static const double reals[] = {0, 0.5, 1, -1, 1e308, INFINITY, NAN};

static size_t roll(struct twisting *twisting, size_t sides)
{
    return (size_t)rand_r(&twisting->seed) % sides;
}

#define ANY(twisting, array) (array)[roll(twisting, COUNT_OF(array))]

static void *allocate(void *context, size_t size)
{
    struct twisting *twisting = context;
    array_append(twisting->blocks, twisting->block_count, memory_zeroed(size, 1));
    return twisting->blocks[twisting->block_count - 1];
}

static void keep(void *context, void *block)
{
    (void)context;
    (void)block;
}

static void *member(const ProtobufCMessage *message, unsigned offset)
{
    return (char *)message + offset;
}

static bool is_pointer(field_type *field)
{
    return field->type == PROTOBUF_C_TYPE_STRING || field->type == PROTOBUF_C_TYPE_MESSAGE;
}

static bool is_alternative(field_type *field)
{
    return field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF;
}

static size_t value_size(field_type *field)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
    case PROTOBUF_C_TYPE_DOUBLE:
        return sizeof(uint64_t);
    default:
        return is_pointer(field) ? sizeof(void *) : sizeof(uint32_t);
    }
}

size_t field_count(const ProtobufCMessage *message, field_type *field)
{
    const void *quantifier = member(message, field->quantifier_offset);
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        return *(const size_t *)quantifier;
    if (is_alternative(field))
        return *(const uint32_t *)quantifier == field->id;
    if (is_pointer(field))
        return *(void **)member(message, field->offset) != NULL;
    return field->label == PROTOBUF_C_LABEL_REQUIRED || *(const protobuf_c_boolean *)quantifier;
}

void *field_value(const ProtobufCMessage *message, field_type *field, size_t index)
{
    void *place = member(message, field->offset);
    return field->label == PROTOBUF_C_LABEL_REPEATED ? *(char **)place + index * value_size(field)
                                                     : place;
}

static uint64_t change_number(struct twisting *twisting, uint64_t old, size_t bytes)
{
    uint64_t near = roll(twisting, 2) ? old : ANY(twisting, edges);
    if (roll(twisting, 6) == 0)
        return old ^ UINT64_C(1) << roll(twisting, 8 * bytes);
    return roll(twisting, 2) ? roll(twisting, 5) : near + roll(twisting, 3) - 1;
}

/* The result is followed by a NUL. */
static ProtobufCBinaryData change_bytes(struct twisting *twisting, ProtobufCBinaryData old)
{
    const char *word = ANY(twisting, words);
    size_t kept = roll(twisting, 2) ? 0 : old.len;
    size_t size = kept + strlen(word);
    if (roll(twisting, 8) == 0)
        size = *word ? ANY(twisting, lengths) + roll(twisting, 2) : roll(twisting, kept + 1);
    uint8_t *data = allocate(twisting, size + 1);
    for (size_t i = 0; i < size; i++)
        data[i] = i < kept ? old.data[i] : (uint8_t)word[(i - kept) % strlen(word)];
    if (size && roll(twisting, 6) == 0)
        data[roll(twisting, size)] = (uint8_t)roll(twisting, UINT8_MAX + 1);
    return (ProtobufCBinaryData){size, data};
}

static void change_value(struct twisting *twisting, field_type *field, void *value)
{
    if (field->type == PROTOBUF_C_TYPE_BYTES) {
        *(ProtobufCBinaryData *)value = change_bytes(twisting, *(ProtobufCBinaryData *)value);
    } else if (field->type == PROTOBUF_C_TYPE_STRING) {
        char **text = value;
        ProtobufCBinaryData old = {strlen(*text), (uint8_t *)*text};
        *text = (char *)change_bytes(twisting, old).data;
    } else if (field->type == PROTOBUF_C_TYPE_DOUBLE) {
        *(double *)value = ANY(twisting, reals);
    } else if (field->type == PROTOBUF_C_TYPE_BOOL) {
        *(protobuf_c_boolean *)value = !*(protobuf_c_boolean *)value;
    } else if (field->type == PROTOBUF_C_TYPE_FIXED32) {
        *(uint32_t *)value = (uint32_t)rand_r(&twisting->seed);
    } else if (value_size(field) == sizeof(uint64_t)) {
        *(uint64_t *)value = change_number(twisting, *(uint64_t *)value, sizeof(uint64_t));
    } else {
        *(uint32_t *)value =
            (uint32_t)change_number(twisting, *(uint32_t *)value, sizeof(uint32_t));
    }
}

/* Leaves any one of the messages of that type in `found`, each as likely as the next. */
static void search(struct twisting *twisting, ProtobufCMessage *message, const void *type,
                   ProtobufCMessage **found, size_t *seen)
{
    if (message->descriptor == type && roll(twisting, ++*seen) == 0)
        *found = message;
    for (size_t i = 0; i < message->descriptor->n_fields; i++) {
        field_type *field = &message->descriptor->fields[i];
        size_t count = field->type == PROTOBUF_C_TYPE_MESSAGE ? field_count(message, field) : 0;
        for (size_t j = 0; j < count; j++)
            search(twisting, *(void **)field_value(message, field, j), type, found, seen);
    }
}

static void add_value(struct twisting *twisting, ProtobufCMessage *message, field_type *field);

static ProtobufCMessage *invent_message(struct twisting *twisting,
                                        const ProtobufCMessageDescriptor *type)
{
    ProtobufCMessage *message = NULL;
    if (twisting->donor && roll(twisting, 4))
        search(twisting, twisting->donor, type, &message, &(size_t){0});
    if (message)
        return message;
    message = allocate(twisting, type->sizeof_message);
    protobuf_c_message_init(type, message);
    size_t alternatives = 0;
    for (size_t i = 0; i < type->n_fields; i++)
        if (type->fields[i].label == PROTOBUF_C_LABEL_REQUIRED ||
            (is_alternative(&type->fields[i]) && roll(twisting, ++alternatives) == 0))
            add_value(twisting, message, &type->fields[i]);
    return message;
}

/* Most new values are plain ones, or no new message would pass its checks. */
static void invent_value(struct twisting *twisting, field_type *field, void *value)
{
    memset(value, 0, value_size(field));
    if (field->type == PROTOBUF_C_TYPE_MESSAGE)
        *(ProtobufCMessage **)value = invent_message(twisting, field->descriptor);
    else if (field->type == PROTOBUF_C_TYPE_STRING)
        *(const char **)value = strcmp(field->name, "job") == 0 ? "job" : "backup";
    else if (field->type == PROTOBUF_C_TYPE_FIXED32 || roll(twisting, 3) == 0)
        change_value(twisting, field, value);
}

/* Now and then, enough of them to meet a limit. */
static void insert_values(struct twisting *twisting, ProtobufCMessage *message, field_type *field)
{
    size_t size = value_size(field);
    size_t *count = member(message, field->quantifier_offset);
    size_t added = roll(twisting, 128) ? 1 : ANY(twisting, counts);
    size_t at = roll(twisting, *count + 1);
    char *values = allocate(twisting, (*count + added) * size);
    for (size_t i = 0; i < *count; i++)
        memcpy(values + (i < at ? i : i + added) * size, field_value(message, field, i), size);
    invent_value(twisting, field, values + at * size);
    for (size_t i = 1; i < added; i++)
        memcpy(values + (at + i) * size, values + at * size, size);
    *(void **)member(message, field->offset) = values;
    *count += added;
}

static void add_value(struct twisting *twisting, ProtobufCMessage *message, field_type *field)
{
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        insert_values(twisting, message, field);
        return;
    }
    invent_value(twisting, field, member(message, field->offset));
    if (field->quantifier_offset)
        *(uint32_t *)member(message, field->quantifier_offset) =
            is_alternative(field) ? field->id : true;
}

static void remove_value(ProtobufCMessage *message, field_type *field, size_t index)
{
    void *quantifier = member(message, field->quantifier_offset);
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        memmove(field_value(message, field, index), field_value(message, field, index + 1),
                (--*(size_t *)quantifier - index) * value_size(field));
    else if (field->quantifier_offset)
        *(uint32_t *)quantifier = 0;
    else
        *(void **)member(message, field->offset) = NULL;
}

/* Submessages hold most of the fields, and a oneof's many absent ones must not crowd them out. */
static size_t weigh(const ProtobufCMessage *message, field_type *field)
{
    bool is_absent = field_count(message, field) == 0;
    if (is_absent && is_alternative(field))
        return 1;
    bool is_large = field->type == PROTOBUF_C_TYPE_MESSAGE &&
                    (!is_absent || field->label == PROTOBUF_C_LABEL_REPEATED);
    return is_large ? 120 : 12;
}

static void change_message(struct twisting *twisting, ProtobufCMessage *message)
{
    const ProtobufCMessageDescriptor *type = message->descriptor;
    field_type *chosen = NULL;
    for (size_t i = 0, total = 0; i < type->n_fields; i++) {
        size_t weight = weigh(message, &type->fields[i]);
        if (roll(twisting, total += weight) < weight)
            chosen = &type->fields[i];
    }
    if (!chosen)
        return;
    fuzz_trace("twisting %s.%s", type->short_name, chosen->name);
    size_t count = field_count(message, chosen);
    size_t index = count ? roll(twisting, count) : 0;
    bool is_message = chosen->type == PROTOBUF_C_TYPE_MESSAGE;
    if (count == 0 || roll(twisting, chosen->label == PROTOBUF_C_LABEL_REPEATED ? 3 : 12) == 0)
        add_value(twisting, message, chosen);
    else if (chosen->label != PROTOBUF_C_LABEL_REQUIRED && roll(twisting, 8) == 0)
        remove_value(message, chosen, index);
    else if (is_message)
        change_message(twisting, *(ProtobufCMessage **)field_value(message, chosen, index));
    else
        change_value(twisting, chosen, field_value(message, chosen, index));
}

struct blob twist(const ProtobufCMessageDescriptor *type, struct blob packed, struct blob donor,
                  unsigned seed)
{
    struct twisting twisting = {seed};
    ProtobufCAllocator allocator = {allocate, keep, &twisting};
    twisting.donor = protobuf_c_message_unpack(type, &allocator, donor.size, donor.data);
    ProtobufCMessage *message =
        protobuf_c_message_unpack(type, &allocator, packed.size, packed.data);
    if (message)
        change_message(&twisting, message);
    struct blob twisted = message_pack(message ? message : invent_message(&twisting, type));
    while (twisting.block_count)
        free(twisting.blocks[--twisting.block_count]);
    free(twisting.blocks);
    return twisted;
}
