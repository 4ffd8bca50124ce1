#pragma once

#include "common/checksum.h"
