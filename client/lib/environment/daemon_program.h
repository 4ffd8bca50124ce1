/* Finds the epochd that was built or installed with this code. */
#pragma once

#include <limits.h>

#include "common/error.h"

bool daemon_program_find(char path[PATH_MAX], struct error *error);
