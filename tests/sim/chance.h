/* All randomness in a run comes from here, and so from its seed. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

void chance_seed(uint64_t seed);
uint64_t chance_bits(void);
uint32_t chance_below(uint64_t beyond);
/* Both ends are included. */
int64_t chance_between(int64_t least, int64_t most);
/* Never, if `times` is 0. */
bool chance_one_in(uint32_t times);
