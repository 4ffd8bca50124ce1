#include "tests/sim/trace.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/checksum.h"
#include "tests/sim/agenda.h"

static struct {
    uint64_t seed, hash;
    bool printed;
} record;

void trace_begin(uint64_t seed, bool printed)
{
    record.seed = seed;
    record.printed = printed;
}

bool trace_is_printed(void)
{
    return record.printed;
}

uint64_t trace_hash(void)
{
    return record.hash;
}

static void begin_line(const char *who, const void *data, size_t size)
{
    record.hash = XXH3_64bits_withSeed(who, strlen(who), record.hash + (uint64_t)now_ms());
    record.hash = XXH3_64bits_withSeed(data, size, record.hash);
    if (record.printed)
        printf("%7.3f %-9s ", (double)now_ms() / 1000, who);
}

void trace(const char *who, const char *format, ...)
{
    begin_line(who, format, strlen(format));
    if (!record.printed)
        return;
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
}

static void print_message(const ProtobufCMessage *message);

/* Returns the value's size. Only the types that our schemas use are known. */
static size_t print_value(const ProtobufCFieldDescriptor *field, const void *value)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_MESSAGE:
        print_message(*(ProtobufCMessage *const *)value);
        return sizeof(void *);
    case PROTOBUF_C_TYPE_STRING:
        printf("\"%s\"", *(char *const *)value);
        return sizeof(char *);
    case PROTOBUF_C_TYPE_BYTES:
        printf("(%zu bytes)", ((const ProtobufCBinaryData *)value)->len);
        return sizeof(ProtobufCBinaryData);
    case PROTOBUF_C_TYPE_ENUM:
        fputs(protobuf_c_enum_descriptor_get_value(field->descriptor, *(const int *)value)->name,
              stdout);
        return sizeof(int);
    case PROTOBUF_C_TYPE_DOUBLE:
        printf("%g", *(const double *)value);
        return sizeof(double);
    case PROTOBUF_C_TYPE_FIXED64:
        printf("%" PRIx64, *(const uint64_t *)value);
        return sizeof(uint64_t);
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_UINT64:
        printf("%" PRId64, *(const int64_t *)value);
        return sizeof(int64_t);
    default:
        printf("%" PRIu32, *(const uint32_t *)value);
        return sizeof(uint32_t);
    }
}

/* How many values of a field are worth showing: none if it is absent, empty or false. */
static size_t count_values(const ProtobufCFieldDescriptor *field, const char *message)
{
    const void *quantifier = message + field->quantifier_offset;
    const void *value = message + field->offset;
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        return *(const size_t *)quantifier;
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        return *(const uint32_t *)quantifier == field->id;
    if (field->type == PROTOBUF_C_TYPE_MESSAGE)
        return *(void *const *)value != NULL;
    if (field->type == PROTOBUF_C_TYPE_STRING)
        return *(char *const *)value && **(char *const *)value;
    if (field->type == PROTOBUF_C_TYPE_BOOL)
        return *(const protobuf_c_boolean *)value != 0;
    return field->label == PROTOBUF_C_LABEL_REQUIRED || *(const protobuf_c_boolean *)quantifier;
}

static void print_message(const ProtobufCMessage *message)
{
    const char *gap = "";
    putchar('{');
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        const char *value = (const char *)message + field->offset;
        size_t count = count_values(field, (const char *)message);
        if (count == 0 || field->descriptor == &pb__policy__descriptor)
            continue;
        if (field->label == PROTOBUF_C_LABEL_REPEATED)
            value = *(char *const *)(const void *)value;
        printf("%s%s", gap, field->name);
        gap = " ";
        for (size_t j = 0; j < count; j++) {
            putchar(j ? ',' : '=');
            value += print_value(field, value);
        }
    }
    putchar('}');
}

void trace_message(const char *who, const char *verb, const char *whom,
                   const ProtobufCMessageDescriptor *type, struct blob packed)
{
    begin_line(who, packed.data, packed.size);
    if (!record.printed)
        return;
    ProtobufCMessage *message = protobuf_c_message_unpack(type, NULL, packed.size, packed.data);
    printf("%s %s ", verb, whom);
    print_message(message);
    putchar('\n');
    message_free(message);
}

void violation(const char *format, ...)
{
    printf("seed %" PRIu64 ", at %.3f s: ", record.seed, (double)now_ms() / 1000);
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    fflush(stdout);
    _exit(EXIT_FAILURE);
}
