#include "daemon/model/validate.h"

#include "common/rules.h"
#include "common/scope.h"
#include "proto/peer.pb-c.h"
#include "proto/protocol.h"

static bool are_parts(const uint32_t *parts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (parts[i] > LIMIT_WORLD_SIZE)
            return false;
    return true;
}

static bool check_position(const void *message)
{
    const Pb__Position *position = message;
    return position->epoch >= (position->has_step ? 0 : INITIAL_EPOCH) &&
           position->epoch < INT64_MAX && position->step >= 0 && position->step < INT64_MAX;
}

static bool check_checkpoint(const void *message)
{
    const Pb__Checkpoint *checkpoint = message;
    return checkpoint->world_size <= LIMIT_WORLD_SIZE;
}

static bool check_job_record(const void *message)
{
    const Pb__JobRecord *record = message;
    return record->world_size <= LIMIT_WORLD_SIZE;
}

static bool check_holding(const void *message)
{
    const Pb__Holding *holding = message;
    return are_parts(holding->parts, holding->n_parts);
}

static bool check_excerpt(const void *message)
{
    const Pb__Excerpt *excerpt = message;
    for (size_t i = 1; i < excerpt->n_removed; i++)
        if (excerpt->removed[i - 1] >= excerpt->removed[i])
            return false;
    return true;
}

static bool check_stock(const void *message)
{
    const Pb__StoredCheckpoint *stock = message;
    return stock->n_bytes == stock->n_parts && are_parts(stock->parts, stock->n_parts);
}

static bool check_entry(const void *message)
{
    const Pb__Entry *entry = message;
    return !entry->directory || (entry->bytes == 0 && entry->checksum.len == 0);
}

static bool check_join(const void *message)
{
    const Pb__Join *join = message;
    return join->rank < join->world_size && join->world_size <= LIMIT_WORLD_SIZE &&
           join->timeout_ms > 0 && join->timeout_ms <= LIMIT_TIMEOUT_SECONDS * INT64_C(1000);
}

static bool check_exit(const void *message)
{
    const Pb__Exit *exit = message;
    return exit->rank < exit->world_size && exit->world_size <= LIMIT_WORLD_SIZE;
}

static bool check_started(const void *message)
{
    const Pb__Started *started = message;
    return started->failure || started->resume;
}

static bool check_presence(const void *message)
{
    const Pb__Presence *presence = message;
    return presence->stalled_ms >= 0 && presence->stalled_ms < INT64_MAX / 2 &&
           presence->silent_ms >= 0 && presence->silent_ms < INT64_MAX / 2;
}

static bool check_offer(const void *message)
{
    const Pb__Offer *offer = message;
    struct error ignored;
    return rules_check_alone(offer->key->alone, offer->rank, &ignored);
}

static const struct {
    const ProtobufCMessageDescriptor *type;
    bool (*check)(const void *message);
} rules[] = {
    {&pb__position__descriptor, check_position},
    {&pb__checkpoint__descriptor, check_checkpoint},
    {&pb__job_record__descriptor, check_job_record},
    {&pb__holding__descriptor, check_holding},
    {&pb__excerpt__descriptor, check_excerpt},
    {&pb__stored_checkpoint__descriptor, check_stock},
    {&pb__entry__descriptor, check_entry},
    {&pb__join__descriptor, check_join},
    {&pb__exit__descriptor, check_exit},
    {&pb__started__descriptor, check_started},
    {&pb__presence__descriptor, check_presence},
    {&pb__offer__descriptor, check_offer},
};

static const ProtobufCMessage *search_field(const char *message,
                                            const ProtobufCFieldDescriptor *field)
{
    const void *quantifier = message + field->quantifier_offset;
    const void *place = message + field->offset;
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF && *(const uint32_t *)quantifier != field->id)
        return NULL;
    bool is_repeated = field->label == PROTOBUF_C_LABEL_REPEATED;
    void *const *items = is_repeated ? *(void *const *const *)place : place;
    size_t count = is_repeated ? *(const size_t *)quantifier : *items != NULL;
    const ProtobufCMessage *found = NULL;
    for (size_t i = 0; i < count && !found; i++)
        found = validate_find_invalid(items[i]);
    return found;
}

const ProtobufCMessage *validate_find_invalid(const void *message)
{
    const ProtobufCMessageDescriptor *type = ((const ProtobufCMessage *)message)->descriptor;
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (rules[i].type == type && !rules[i].check(message))
            return message;
    const ProtobufCMessage *found = NULL;
    for (size_t i = 0; i < type->n_fields && !found; i++)
        if (type->fields[i].type == PROTOBUF_C_TYPE_MESSAGE)
            found = search_field(message, &type->fields[i]);
    return found;
}
