/* The values of results as cells, in human units. A value that is absent gives an empty cell. */
#pragma once

#include "client/cli/terminal/cell.h"

/* A number, a text or "yes"; of an array or an object, its first few items. */
struct cell format_plain(const json_t *value);
/* Empty for 0. */
struct cell format_if_any(const json_t *count);
/* Empty for -1, which means that nothing is saved. */
struct cell format_epoch(const json_t *value);
/* Of bytes. */
struct cell format_size(const json_t *value);
/* Of seconds. */
struct cell format_duration(const json_t *value);
/* Of a timestamp: "3 min ago". */
struct cell format_age(const json_t *value);
struct cell format_local_time(const json_t *value);
/* The state of a job, a rank, a node or a checkpoint, in a style that shows trouble. */
struct cell format_state(const json_t *value);
/* Of an object with "uid" and "user". */
struct cell format_owner(const json_t *object);
/* Of an object with "id", "epoch" and "step": "checkpoint 4 (epoch 3, step 20)". */
struct cell format_checkpoint(const json_t *checkpoint);
