/* The record of a run: always hashed, and printed on request. */
#pragma once

#include "daemon/model/message.h"

void trace_begin(uint64_t seed, bool printed);
bool trace_is_printed(void);
uint64_t trace_hash(void);

/* `who` is a node, a client or a part of the simulation. Only time and `format` are hashed. */
PRINTF_LIKE(2) void trace(const char *who, const char *format, ...);
/* As in "n1 <- n2 {vote={id=3}}". */
void trace_message(const char *who, const char *verb, const char *whom,
                   const ProtobufCMessageDescriptor *type, struct blob packed);

/* Ends the run, unless the condition holds. The text starts with the promise that is broken. */
#define require(condition, ...) ((condition) ? (void)0 : violation(__VA_ARGS__))
PRINTF_LIKE(1) _Noreturn void violation(const char *format, ...);
