/* Between a position as programs give it, and as the wire has it. */
#pragma once

#include "client/lib/base/api.h"
#include "client/lib/base/wire.h"
#include "common/rules.h"
#include "proto/protocol.h"

static inline bool position_to_wire(int64_t epoch, int64_t step, pb_Position *position,
                                    struct error *error)
{
    bool has_step = step != EPOCHD_UNSET;
    bool initial = epoch == EPOCHD_INITIAL && !has_step;
    *position = (pb_Position){initial ? INITIAL_EPOCH : epoch, has_step, has_step ? step : 0};
    return initial || rules_check_position(epoch, has_step, step, error);
}

static inline epochd_position position_from_wire(const pb_Position *position)
{
    return (epochd_position){position->epoch, position->has_step ? position->step : EPOCHD_UNSET};
}

static inline bool position_equal(epochd_position a, epochd_position b)
{
    return a.epoch == b.epoch && a.step == b.step;
}
