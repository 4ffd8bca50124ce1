/* Which threads run each kind of task. */
#pragma once

#include "daemon/model/task.h"

/* Tasks of one lane never wait for those of another. */
enum lane {
    LANE_QUICK,
    LANE_BULK, /* takes longer the larger the checkpoint is */
    /* From here on, they give way to the training. */
    LANE_SAVE,
    LANE_ARCHIVE,
    LANE_NETWORK,
    LANE_COUNT,
};

enum lane lane_of(const struct task *task);
