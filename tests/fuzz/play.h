/* The clients and the operator of a world, who follow a Script. */
#pragma once

#include "tests/fuzz/structured.h"
#include "tests/fuzz/world.h"

/* Opens the world, plays the steps, hangs up and closes it. Returns whether it came to a stop. */
bool play(struct world *world, Pb__Step *const *steps, size_t count);
