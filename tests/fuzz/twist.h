/* Changes that leave a message well-formed, and so reach the code behind the decoder. */
#pragma once

#include "daemon/model/message.h"

/*
 * Changes one field of a packed message, at any depth, and gives it packed. The same seed makes the
 * same change. Whole submessages are taken from `donor`, which is of the same type. What does not
 * decode counts as a new message.
 */
struct blob twist(const ProtobufCMessageDescriptor *type, struct blob packed, struct blob donor,
                  unsigned seed);

/* How many values the field has: 0 or 1, unless it is repeated. */
size_t field_count(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field);
void *field_value(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field,
                  size_t index);
