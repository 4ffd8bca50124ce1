/* Runs each seed in a process of its own, so that a crash or a leak is laid at the right door. */
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/text.h"
#include "tests/sim/chance.h"
#include "tests/sim/scenario.h"
#include "tests/sim/tally.h"
#include "tests/sim/trace.h"

static const char usage[] =
    "usage: simulate [--first SEED] [--seeds COUNT] [--seconds LIMIT] [--keep-going] [--hash]\n"
    "       simulate --trace SEED\n"
    "       simulate --scale NODES\n";

enum {
    /* Of real time, for a core that spins. */
    SEED_SECONDS = 120,
    /* A run of this many seeds must reach all that is counted. */
    ENOUGH_SEEDS = 150,
    /* Each run at scale has this many times the nodes of the one before. */
    SCALE_FACTOR = 4,
    SMALLEST_SCALE = 32,
    /* How much more each node may cost than in the smallest run. Ticks fall differently in each. */
    LINEAR_WITHIN_PERCENT = 25,
};

struct options {
    uint64_t first, seeds, seconds, nodes;
    bool keep_going, hashes, traced;
};

static bool has_succeeded(pid_t child)
{
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

/* The leak check of AddressSanitizer runs in exit(). */
static bool run_seed(uint64_t seed, const struct options *options)
{
    fflush(stdout);
    pid_t child = fork();
    if (child != 0)
        return has_succeeded(child);
    alarm(SEED_SECONDS);
    chance_seed(seed);
    trace_begin(seed, options->traced);
    scenario_storm();
    if (options->hashes)
        printf("seed %" PRIu64 ": %016" PRIx64 "\n", seed, trace_hash());
    exit(EXIT_SUCCESS);
}

static bool run_seeds(const struct options *options)
{
    int64_t began_ms = clock_steady_ms();
    uint64_t done = 0;
    uint64_t failed = 0;
    for (; done < options->seeds && (!failed || options->keep_going) &&
           (uint64_t)(clock_steady_ms() - began_ms) / 1000 < options->seconds;
         done++) {
        uint64_t seed = options->first + done;
        if (run_seed(seed, options))
            continue;
        printf("seed %" PRIu64 " has failed; see it with: simulate --trace %" PRIu64 "\n", seed,
               seed);
        failed++;
    }
    if (options->hashes || options->traced)
        return !failed;
    if (!failed)
        tally_print();
    printf("%" PRIu64 " of %" PRIu64 " seeds have failed, in %.1f s\n", failed, done,
           (double)(clock_steady_ms() - began_ms) / 1000);
    return !failed && (done < ENOUGH_SEEDS || tally_is_complete());
}

static bool is_linear(const char *what, double cost, double smallest, uint64_t nodes)
{
    double allowed = smallest / SMALLEST_SCALE * (100 + LINEAR_WITHIN_PERCENT) / 100;
    if (cost / (double)nodes <= allowed)
        return true;
    printf("%s: %.1f a node, which is more than %.1f\n", what, cost / (double)nodes, allowed);
    return false;
}

static bool is_within(const struct cost *cost, const struct cost *smallest, uint64_t nodes)
{
    return is_linear("messages for a commit", cost->commit_messages, smallest->commit_messages,
                     nodes) &&
           is_linear("catalog bytes for a launch", cost->launch_bytes, smallest->launch_bytes,
                     nodes) &&
           is_linear("catalog bytes for a relaunch", cost->relaunch_bytes, smallest->relaunch_bytes,
                     nodes) &&
           is_linear("catalog bytes for a failover", cost->failover_bytes, smallest->failover_bytes,
                     nodes) &&
           is_linear("catalog bytes in an idle minute", cost->idle_bytes, smallest->idle_bytes,
                     nodes);
}

static bool run_newcomers(void)
{
    pid_t child = fork();
    if (child != 0)
        return has_succeeded(child);
    scenario_newcomers();
    exit(EXIT_SUCCESS);
}

static bool run_scale(uint64_t most_nodes)
{
    struct cost *cost =
        mmap(NULL, sizeof *cost, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct cost smallest = {0};
    if (!run_newcomers())
        return false;
    puts(" nodes  ranks  phase     messages        bytes  catalog bytes    CPU s");
    for (uint64_t nodes = SMALLEST_SCALE; nodes <= most_nodes; nodes *= SCALE_FACTOR) {
        fflush(stdout);
        pid_t child = cost == MAP_FAILED ? -1 : fork();
        if (child == 0) {
            *cost = scenario_scale(nodes);
            exit(EXIT_SUCCESS);
        }
        if (!has_succeeded(child))
            return false;
        if (nodes == SMALLEST_SCALE)
            smallest = *cost;
        if (!is_within(cost, &smallest, nodes))
            return false;
    }
    return true;
}

static bool read_option(int key, struct options *options)
{
    options->keep_going |= key == 'k';
    options->hashes |= key == 'h';
    options->traced |= key == 't';
    uint64_t *number = key == 'f' || key == 't' ? &options->first
                       : key == 'n'             ? &options->seeds
                       : key == 's'             ? &options->seconds
                       : key == 'N'             ? &options->nodes
                                                : NULL;
    return key != '?' && (!number || text_to_number(optarg, INT64_MAX, number));
}

int main(int argc, char **argv)
{
    static const struct option known[] = {
        {"first", required_argument, NULL, 'f'},   {"seeds", required_argument, NULL, 'n'},
        {"seconds", required_argument, NULL, 's'}, {"keep-going", no_argument, NULL, 'k'},
        {"hash", no_argument, NULL, 'h'},          {"trace", required_argument, NULL, 't'},
        {"scale", required_argument, NULL, 'N'},   {0}};
    struct options options = {.first = 1, .seeds = 1, .seconds = UINT64_MAX};
    bool understood = true;
    for (int key; understood && (key = getopt_long(argc, argv, "", known, NULL)) != -1;)
        understood = read_option(key, &options);
    if (!understood || optind < argc) {
        fputs(usage, stderr);
        return 2;
    }
    /* An assertion must not take the end of the trace with it. */
    if (options.traced)
        setvbuf(stdout, NULL, _IOLBF, 0);
    tally_open();
    return (options.nodes ? run_scale(options.nodes) : run_seeds(&options)) ? EXIT_SUCCESS
                                                                            : EXIT_FAILURE;
}
