/* DeepSpeed's checkpoints. See layout.h for the kinds of function. */
#pragma once

#include "client/cli/layouts/layout.h"

#define DEEPSPEED_FILES "*mp_rank_*_model_states.pt|*mp_rank_*_optim_states.pt"
#define DEEPSPEED_LATEST "latest"

layout_test deepspeed_is_checkpoint;
layout_reader deepspeed_read;
layout_check deepspeed_check;

/* Of a directory's candidates, the tag that its file `latest` names is the newest. */
void deepspeed_follow_latest(const char *directory, json_t *candidates);
