#include "tests/sim/chance.h"

#include "common/checksum.h"

static struct {
    uint64_t seed, draws;
} chance;

void chance_seed(uint64_t seed)
{
    chance.seed = XXH3_64bits(&seed, sizeof seed);
}

uint64_t chance_bits(void)
{
    chance.draws++;
    return XXH3_64bits_withSeed(&chance.draws, sizeof chance.draws, chance.seed);
}

uint32_t chance_below(uint64_t beyond)
{
    return (uint32_t)(chance_bits() % beyond);
}

int64_t chance_between(int64_t least, int64_t most)
{
    return least + chance_below((uint64_t)(most - least + 1));
}

bool chance_one_in(uint32_t times)
{
    return times && chance_below(times) == 0;
}
