/* Orbax's checkpoints. See layout.h for the kinds of function. */
#pragma once

#include "client/cli/layouts/layout.h"

layout_test orbax_is_checkpoint;
layout_reader orbax_read;
layout_check orbax_check_commit, orbax_check_item;
