/*
 * What the code assumes of records and peer messages, beyond their schemas. Each rule looks at one
 * message alone, so whatever is put together from valid parts is valid.
 */
#pragma once

#include <protobuf-c/protobuf-c.h>

/* The first message within this one that breaks its rule, or NULL. */
const ProtobufCMessage *validate_find_invalid(const void *message);
