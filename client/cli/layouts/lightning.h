/* Lightning's checkpoints. See layout.h for the kinds of function. */
#pragma once

#include "client/cli/layouts/layout.h"

layout_test lightning_is_directory;
layout_reader lightning_read;
