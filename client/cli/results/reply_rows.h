/* The daemon answers a listing with a stream of rows, which are collected in a JSON array. */
#pragma once

#include <jansson.h>

#include "client/lib/base/wire.h"

/*
 * Appends the row to `rows`, or adds it to the last item, as with a job's ranks and events. Ignores
 * other replies. With NULL `rows`, the row is dropped.
 */
void reply_rows_add(json_t *rows, const pb_Reply *reply);
