/* The generated messages, and proof that their fields are as large as proto/limits.h says. */
#pragma once

#include <assert.h>

#include "proto/limits.h"
#include "proto/wire.pb.h"

#define HOLDS_TEXT(type, field, limit) (pb_membersize(type, field) == (limit) + 1)

static_assert(HOLDS_TEXT(pb_Error, text, LIMIT_TEXT_BYTES) &&
                  HOLDS_TEXT(pb_Warning, text, LIMIT_TEXT_BYTES) &&
                  HOLDS_TEXT(pb_Reject, reason, LIMIT_TEXT_BYTES) &&
                  HOLDS_TEXT(pb_CheckpointRow, reason, LIMIT_TEXT_BYTES) &&
                  HOLDS_TEXT(pb_Join, job, LIMIT_JOB_NAME_BYTES) &&
                  HOLDS_TEXT(pb_JobRow, name, LIMIT_JOB_NAME_BYTES) &&
                  HOLDS_TEXT(pb_Join, fingerprint, LIMIT_TOKEN_BYTES) &&
                  HOLDS_TEXT(pb_Join, launch_id, LIMIT_TOKEN_BYTES) &&
                  HOLDS_TEXT(pb_Checkpoint, fingerprint, LIMIT_TOKEN_BYTES) &&
                  HOLDS_TEXT(pb_Join, allocation, LIMIT_TOKEN_BYTES) &&
                  HOLDS_TEXT(pb_Exit, job, LIMIT_JOB_NAME_BYTES) &&
                  HOLDS_TEXT(pb_Trait, name, LIMIT_TRAIT_NAME_BYTES) &&
                  HOLDS_TEXT(pb_Trait, value, LIMIT_TRAIT_VALUE_BYTES) &&
                  HOLDS_TEXT(pb_Metric, name, LIMIT_NAME_BYTES) &&
                  HOLDS_TEXT(pb_Policy, metric, LIMIT_NAME_BYTES) &&
                  HOLDS_TEXT(pb_HandOver, series, LIMIT_NAME_BYTES) &&
                  HOLDS_TEXT(pb_Welcome, node, LIMIT_NAME_BYTES),
              "a text field in proto/*.options differs from its limit");
static_assert(pb_arraysize(pb_HandOver, metrics) == LIMIT_METRICS &&
                  pb_arraysize(pb_Checkpoint, metrics) == LIMIT_METRICS &&
                  pb_arraysize(pb_HandOver, identity) == LIMIT_TRAITS &&
                  pb_arraysize(pb_Restore, identity) == LIMIT_TRAITS &&
                  pb_arraysize(pb_Join, run_tags) == LIMIT_RUN_TAGS &&
                  pb_arraysize(pb_Joined, series) == LIMIT_SERIES &&
                  pb_arraysize(pb_Restore, shards) == LIMIT_NAMED_SHARDS &&
                  pb_arraysize(pb_CheckpointRow, nodes) == LIMIT_NODES_PER_ROW,
              "a list in proto/*.options differs from its limit");
static_assert(pb_Request_size <= LIMIT_FRAME_BYTES && pb_Reply_size <= LIMIT_FRAME_BYTES,
              "the largest message does not fit in a frame");

/* Copies text into a field of a message. */
#define SET_TEXT(field, text) text_copy(field, sizeof(field), text)
