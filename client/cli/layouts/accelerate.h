/* Hugging Face Accelerate's checkpoints. See layout.h for the kinds of function. */
#pragma once

#include "client/cli/layouts/layout.h"

layout_test accelerate_is_checkpoint;
layout_reader accelerate_read;
