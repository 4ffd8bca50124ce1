/* The Hugging Face Trainer's checkpoints. See layout.h for the kinds of function. */
#pragma once

#include "client/cli/layouts/layout.h"

layout_test trainer_is_checkpoint;
layout_reader trainer_read;
