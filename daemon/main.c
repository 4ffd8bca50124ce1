#include <fcntl.h>
#include <getopt.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <syslog.h>
#include <unistd.h>

#include "common/error.h"
#include "common/own_store.h"
#include "common/text.h"
#include "daemon/config/config.h"
#include "daemon/config/file.h"
#include "daemon/config/load.h"
#include "daemon/config/setting.h"
#include "daemon/for_run.h"
#include "daemon/io/log.h"
#include "daemon/on_demand.h"
#include "daemon/runtime.h"

enum {
    EXIT_USAGE = 2
};

/* getopt's values for the flags that are not settings. A setting's is its index. */
enum {
    FLAG_CONFIG = SETTINGS,
    FLAG_CHECK_CONFIG,
    FLAG_ON_DEMAND,
    FLAG_FOR_RUN,
    FLAG_NOTE,
    FLAG_VERSION,
    FLAG_HELP,
    FLAG_COUNT,
};

struct flags {
    struct config_flags config;
    bool check_config, version, help;
    const char *run_action, *note; /* or NULL */
};

static void print_help(void)
{
    puts("Usage: epochd [OPTION]...\n"
         "Keep the checkpoints of this node's training jobs. Stays in the foreground.\n");
    for (size_t i = 0; i < SETTINGS; i++) {
        char flag[64];
        text_format(flag, sizeof flag, "--%s %s", settings[i].name, settings[i].placeholder);
        printf("  %-28s %s\n", flag, settings[i].help);
    }
    puts("\n"
         "  --config FILE                read the above from an INI file; flags win\n"
         "  --check-config               print the settings in force, and exit\n"
         "  --version, --help\n"
         "\n"
         "Sizes take K, M, G, T or P, and times ms, s, min, h, d or w. A quota, a bandwidth or\n"
         "a period may be `off`. SIGHUP reads the file again. See epochd.conf(5).");
}

static bool parse_flags(int argc, char **argv, struct flags *flags)
{
    struct option options[FLAG_COUNT + 1] = {
        [FLAG_CONFIG] = {"config", required_argument, NULL, FLAG_CONFIG},
        [FLAG_CHECK_CONFIG] = {"check-config", no_argument, NULL, FLAG_CHECK_CONFIG},
        /* These three are for our own programs, and not in the help. */
        [FLAG_ON_DEMAND] = {"on-demand", no_argument, NULL, FLAG_ON_DEMAND},
        [FLAG_FOR_RUN] = {"for-run", required_argument, NULL, FLAG_FOR_RUN},
        [FLAG_NOTE] = {"with-note", required_argument, NULL, FLAG_NOTE},
        [FLAG_VERSION] = {"version", no_argument, NULL, FLAG_VERSION},
        [FLAG_HELP] = {"help", no_argument, NULL, FLAG_HELP},
    };
    for (int i = 0; i < SETTINGS; i++)
        options[i] = (struct option){settings[i].name, required_argument, NULL, i};

    for (int flag; (flag = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (flag >= FLAG_COUNT)
            return false;
        if (flag < SETTINGS)
            flags->config.values[flag] = optarg;
        if (flag == FLAG_CONFIG)
            flags->config.file = optarg;
        if (flag == FLAG_ON_DEMAND)
            flags->config.starter = STARTER_CLIENT;
        if (flag == FLAG_FOR_RUN) {
            flags->config.starter = STARTER_RUN;
            flags->run_action = strcmp(optarg, "serve") == 0 ? NULL : optarg;
        }
        if (flag == FLAG_NOTE)
            flags->note = optarg;
        flags->check_config |= flag == FLAG_CHECK_CONFIG;
        flags->version |= flag == FLAG_VERSION;
        flags->help |= flag == FLAG_HELP;
    }
    if (optind < argc)
        fputs("epochd: takes options only; commands go to epochctl\n", stderr);
    return optind == argc;
}

/* libuv would take a closed one for itself, have the log written into it, and abort in the end. */
static void fill_standard_streams(void)
{
    int fd;
    do
        fd = open("/dev/null", O_RDWR);
    while (fd >= 0 && fd <= STDERR_FILENO);
    if (fd >= 0)
        close(fd);
}

static int run(struct config *config, const struct config_flags *flags)
{
    fill_standard_streams();
    /* Each of these comes with an error from the call, or from a lease that we no longer need. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGIO, SIG_IGN);
    /* Until there is something to reload. */
    signal(SIGHUP, SIG_IGN);
    /* A scheduler sends its warning to every process of a job. */
    signal(SIGUSR1, SIG_IGN);
    signal(SIGUSR2, SIG_IGN);
    /* The store states its modes, and users must be able to reach their files through them. */
    umask(S_IWOTH);
    log_set_up();
    log_set_level((int)config->log_level);

    struct error error;
    own_store_claim();
    if (flags->starter == STARTER_OPERATOR)
        on_demand_note_operators(config);
    if ((flags->starter == STARTER_CLIENT && !on_demand_detach(config, &error)) ||
        !runtime_run(config, flags, &error)) {
        log_write(LOG_ERR, "%s", error.text);
        return EXIT_FAILURE;
    }
    log_write(LOG_INFO, "stopped");
    return EXIT_SUCCESS;
}

static int check_config(const struct config *config)
{
    struct error error;
    config_print(config, stdout);
    if (config_check_files(config, &error))
        return EXIT_SUCCESS;
    fflush(stdout);
    fprintf(stderr, "epochd: %s\n", error.text);
    return EXIT_USAGE;
}

int main(int argc, char **argv)
{
    struct flags flags = {.config.arguments = argv};
    struct config config;
    struct error error;
    if (!parse_flags(argc, argv, &flags)) {
        fputs("Try 'epochd --help'.\n", stderr);
        return EXIT_USAGE;
    }
    if (flags.help) {
        print_help();
    } else if (flags.version) {
        puts("epochd " PACKAGE_VERSION);
    } else if (!config_load(&config, &flags.config, &error)) {
        fprintf(stderr, "epochd: %s\n", error.text);
        return EXIT_USAGE;
    } else if (flags.check_config) {
        return check_config(&config);
    } else if (flags.run_action) {
        if (for_run_perform(&config, flags.run_action, flags.note, &error))
            return EXIT_SUCCESS;
        fprintf(stderr, "epochd: %s\n", error.text);
        return EXIT_FAILURE;
    } else {
        return run(&config, &flags.config);
    }
    return EXIT_SUCCESS;
}
