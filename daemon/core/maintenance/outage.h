/* Records when a launch ended, if its coordinator went with it and so could not. */
#pragma once

#include "daemon/core/replica/local_job.h"
#include "daemon/core/state/state.h"
#include "daemon/model/message.h"

void outage_review(struct core *core, struct local_job *local_job, const Pb__JobRecord *record);
