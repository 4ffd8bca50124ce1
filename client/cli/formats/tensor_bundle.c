/*
 * An index is a LevelDB table with no compression. Its footer points to a block that lists the
 * other blocks. In those, the empty key has a BundleHeaderProto, and each other key a
 * BundleEntryProto.
 */
#include "client/cli/formats/tensor_bundle.h"

#include <limits.h>
#include <pb_decode.h>

#define TABLE_MAGIC "\x57\xfb\x80\x8b\x24\x75\x47\xdb"

enum {
    FOOTER_BYTES = 48,
    RESTART_BYTES = 4,
    UNCOMPRESSED = 0,
    /* Field numbers of tensor_bundle.proto, and values of types.proto. */
    HEADER_SHARD_COUNT = 1,
    ENTRY_TYPE = 1,
    ENTRY_SHAPE = 2,
    ENTRY_SHARD = 3,
    ENTRY_OFFSET = 4,
    ENTRY_SIZE = 5,
    TYPE_INT32 = 3,
    TYPE_INT64 = 9,
};

struct reader {
    const struct input *index;
    void (*visit)(void *, const struct bundle_tensor *);
    void *context;
    uint64_t shard_count;
    uint64_t read_up_to; /* so that no block is read twice */
};

typedef bool record_reader(struct reader *reader, const char *key, pb_istream_t *value);

bool tensor_bundle_is_table(const struct input *input)
{
    return input_has_magic(input, input->size - (sizeof TABLE_MAGIC - 1), TABLE_MAGIC);
}

static bool read_block_handle(pb_istream_t *handle, uint64_t *offset, uint64_t *size)
{
    return pb_decode_varint(handle, offset) && pb_decode_varint(handle, size);
}

/* A key begins with some bytes of the one before. */
static bool read_block(struct reader *reader, uint64_t offset, uint64_t size,
                       record_reader *read_record)
{
    scoped_memory uint8_t *block = input_load(reader->index, offset, size);
    if (!block || size < RESTART_BYTES ||
        input_number(reader->index, offset + size, 1) != UNCOMPRESSED)
        return false;
    uint64_t tail = (input_decode(block + size - RESTART_BYTES, RESTART_BYTES) + 1) * RESTART_BYTES;
    pb_istream_t records = pb_istream_from_buffer(block, tail < size ? size - tail : 0);
    char key[PATH_MAX] = "";
    while (records.bytes_left > 0) {
        uint32_t shared;
        uint32_t own;
        uint32_t value_size;
        if (!pb_decode_varint32(&records, &shared) || !pb_decode_varint32(&records, &own) ||
            !pb_decode_varint32(&records, &value_size) || (uint64_t)shared + own >= sizeof key ||
            !pb_read(&records, (pb_byte_t *)key + shared, own) || value_size > records.bytes_left)
            return false;
        key[shared + own] = '\0';
        pb_istream_t value =
            pb_istream_from_buffer(block + size - tail - records.bytes_left, value_size);
        if (!read_record(reader, key, &value) || !pb_read(&records, NULL, value_size))
            return false;
    }
    return true;
}

/* Gives each field's number, or its length if it is a message. */
static bool read_fields(pb_istream_t *message, uint64_t fields[ENTRY_SIZE + 1])
{
    pb_wire_type_t type;
    uint32_t tag;
    bool has_ended = false;
    while (pb_decode_tag(message, &type, &tag, &has_ended)) {
        bool is_wanted = tag <= ENTRY_SIZE && (type == PB_WT_VARINT || type == PB_WT_STRING);
        if (!(is_wanted ? pb_decode_varint(message, &fields[tag]) : pb_skip_field(message, type)) ||
            (is_wanted && type == PB_WT_STRING && !pb_read(message, NULL, fields[tag])))
            return false;
    }
    return has_ended;
}

static bool read_tensor(struct reader *reader, const char *key, pb_istream_t *value)
{
    uint64_t fields[ENTRY_SIZE + 1] = {0};
    if (!read_fields(value, fields))
        return false;
    if (!*key && !reader->shard_count) {
        reader->shard_count = fields[HEADER_SHARD_COUNT];
        return true;
    }
    bool is_integer = fields[ENTRY_TYPE] == TYPE_INT32 || fields[ENTRY_TYPE] == TYPE_INT64;
    reader->visit(reader->context,
                  &(struct bundle_tensor){key, is_integer && fields[ENTRY_SHAPE] == 0,
                                          fields[ENTRY_SHARD], reader->shard_count,
                                          fields[ENTRY_OFFSET], fields[ENTRY_SIZE]});
    return true;
}

static bool read_listed_block(struct reader *reader, const char *key, pb_istream_t *handle)
{
    (void)key;
    uint64_t offset;
    uint64_t size;
    if (!read_block_handle(handle, &offset, &size) || offset < reader->read_up_to)
        return false;
    reader->read_up_to = offset + size;
    return read_block(reader, offset, size, read_tensor);
}

void tensor_bundle_read(const struct input *index,
                        void (*visit)(void *, const struct bundle_tensor *), void *context)
{
    uint8_t footer[FOOTER_BYTES];
    if (!tensor_bundle_is_table(index) ||
        !input_read(index, index->size - sizeof footer, footer, sizeof footer))
        return;
    pb_istream_t handles = pb_istream_from_buffer(footer, sizeof footer);
    uint64_t offset;
    uint64_t size;
    bool is_past_metadata = read_block_handle(&handles, &offset, &size);
    if (is_past_metadata && read_block_handle(&handles, &offset, &size))
        read_block(&(struct reader){index, visit, context}, offset, size, read_listed_block);
}
