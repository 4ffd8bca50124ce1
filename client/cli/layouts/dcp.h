/* PyTorch's distributed checkpoints. See layout.h for the kinds of function. */
#pragma once

#include "client/cli/layouts/layout.h"

layout_test dcp_is_checkpoint;
layout_reader dcp_read;
layout_check dcp_check_metadata, dcp_check_data;
