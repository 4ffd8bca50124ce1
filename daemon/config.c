#include "daemon/config.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>
#include <syslog.h>

#include "proto/address.h"
#include "proto/scope.h"
#include "proto/text.h"

enum {
    /* Under systemd's default of 90 s, after which it would kill us. */
    DEFAULT_STOP_TIMEOUT_MS = 60 * 1000,
    DEFAULT_SHARE_OF_MEMORY = 4,
};

/* A name that is NULL ends a table. */
struct word {
    const char *name;
    uint64_t value;
};

#define KIB UINT64_C(1024)
#define MIB (KIB * KIB)
#define GIB (KIB * MIB)
#define TIB (KIB * GIB)

/* As in systemd, K and KB are 1024 too. */
static const struct word size_units[] = {
    {"", 1},      {"B", 1},    {"K", KIB},   {"KB", KIB},  {"KiB", KIB},
    {"M", MIB},   {"MB", MIB}, {"MiB", MIB}, {"G", GIB},   {"GB", GIB},
    {"GiB", GIB}, {"T", TIB},  {"TB", TIB},  {"TiB", TIB}, {NULL, 0},
};
static const struct word time_units[] = {
    {"", 1000}, {"ms", 1}, {"s", 1000}, {"m", 60000}, {"min", 60000}, {"h", 3600000}, {NULL, 0},
};
static const struct word log_levels[] = {
    {"error", LOG_ERR}, {"warning", LOG_WARNING}, {"info", LOG_INFO}, {"debug", LOG_DEBUG},
    {NULL, 0},
};

static const struct word *find_word(const struct word *words, const char *name)
{
    while (words->name && strcasecmp(words->name, name) != 0)
        words++;
    return words->name ? words : NULL;
}

static bool parse_quantity(const char *text, const struct word *units, const char *example,
                           uint64_t *quantity, struct error *error)
{
    size_t digits = strspn(text, "0123456789");
    const struct word *unit = find_word(units, text + digits + strspn(text + digits, " "));
    uint64_t number = strtoull(text, NULL, 10);
    if (!digits || !unit || number > INT64_MAX / unit->value)
        return fail(error, ERROR_INVALID, "\"%s\" is not a whole number with a unit, such as %s",
                    text, example);
    *quantity = number * unit->value;
    return true;
}

static bool parse_text(char *to, size_t size, const char *value, struct error *error)
{
    if (!text_check_name(value, size - 1, "the value", error))
        return false;
    text_copy(to, size, value);
    return true;
}

static bool parse_state_dir(struct config *config, const char *value, struct error *error)
{
    return parse_text(config->state_dir, LIMIT_STATE_DIR_BYTES + 1, value, error);
}

static void print_state_dir(const struct config *config, FILE *out)
{
    fputs(config->state_dir, out);
}

static bool parse_socket(struct config *config, const char *value, struct error *error)
{
    struct sockaddr_un address;
    return address_from_path(&address, value, error) &&
           parse_text(config->socket, sizeof config->socket, value, error);
}

static void print_socket(const struct config *config, FILE *out)
{
    fputs(config->socket, out);
}

static bool parse_node(struct config *config, const char *value, struct error *error)
{
    return parse_text(config->node, sizeof config->node, value, error);
}

static void print_node(const struct config *config, FILE *out)
{
    fputs(config->node, out);
}

static bool parse_catalog(struct config *config, const char *value, struct error *error)
{
    return strcasecmp(value, config->catalog) == 0 ||
           fail(error, ERROR_INVALID, "there is no catalog \"%s\"; use embedded", value);
}

static void print_catalog(const struct config *config, FILE *out)
{
    fputs(config->catalog, out);
}

static bool parse_snapshot_memory(struct config *config, const char *value, struct error *error)
{
    return parse_quantity(value, size_units, "512M or 16G", &config->snapshot_memory_bytes, error);
}

static void print_snapshot_memory(const struct config *config, FILE *out)
{
    uint64_t bytes = config->snapshot_memory_bytes;
    if (bytes % MIB == 0)
        fprintf(out, "%" PRIu64 "M", bytes / MIB);
    else
        fprintf(out, "%" PRIu64, bytes);
}

static bool parse_stop_timeout(struct config *config, const char *value, struct error *error)
{
    return parse_quantity(value, time_units, "30s or 5min", &config->stop_timeout_ms, error);
}

static void print_stop_timeout(const struct config *config, FILE *out)
{
    uint64_t ms = config->stop_timeout_ms;
    fprintf(out, "%" PRIu64 "%s", ms % 1000 ? ms : ms / 1000, ms % 1000 ? "ms" : "s");
}

static bool parse_log_level(struct config *config, const char *value, struct error *error)
{
    const struct word *level = find_word(log_levels, value);
    if (!level)
        return fail(error, ERROR_INVALID,
                    "there is no level \"%s\"; use error, warning, info or debug", value);
    config->log_level = (int)level->value;
    return true;
}

static void print_log_level(const struct config *config, FILE *out)
{
    for (const struct word *level = log_levels; level->name; level++)
        if ((int)level->value == config->log_level)
            fputs(level->name, out);
}

const struct setting settings[SETTING_COUNT] = {
    {"state-dir", "DIR", "where checkpoints and the catalog are kept", parse_state_dir,
     print_state_dir, true},
    {"socket", "PATH", "where clients connect", parse_socket, print_socket, true},
    {"node", "NAME", "this node's name in reports and errors", parse_node, print_node, false},
    {"catalog", "embedded", "where jobs and commits are recorded", parse_catalog, print_catalog,
     false},
    {"snapshot-memory", "SIZE", "shared memory for all workers' snapshots", parse_snapshot_memory,
     print_snapshot_memory, false},
    {"stop-timeout", "TIME", "how long a stop may spend committing", parse_stop_timeout,
     print_stop_timeout, false},
    {"log-level", "LEVEL", "error, warning, info or debug", parse_log_level, print_log_level,
     false},
};

void config_set_defaults(struct config *config)
{
    uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    *config = (struct config){
        .catalog = "embedded",
        .snapshot_memory_bytes = memory / DEFAULT_SHARE_OF_MEMORY / MIB * MIB,
        .stop_timeout_ms = DEFAULT_STOP_TIMEOUT_MS,
        .log_level = LOG_INFO,
    };
    address_default_state_dir(config->state_dir, sizeof config->state_dir);
    address_default_socket(config->socket, sizeof config->socket);
    gethostname(config->node, sizeof config->node - 1);
    text_clean(config->node);
}

void config_print(const struct config *config, FILE *out)
{
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        fprintf(out, "%s = ", settings[i].name);
        settings[i].print(config, out);
        fputc('\n', out);
    }
}
