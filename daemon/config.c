#include "daemon/config.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>
#include <syslog.h>

#include "daemon/catalog/catalog.h"
#include "proto/address.h"
#include "proto/scope.h"
#include "proto/text.h"

enum {
    /* Under systemd's default of 90 s, after which it would kill us. */
    DEFAULT_STOP_TIMEOUT_MS = 60 * 1000,
    DEFAULT_SHARE_OF_MEMORY = 4,
    DEFAULT_FAILURE_TIMEOUT_MS = 5000,
    /* Long enough for a restart or a quick reboot. */
    DEFAULT_REPAIR_AFTER_MS = 60 * 1000,
    DEFAULT_ARCHIVE_KEEP = 2,
    /* A few ticks of the core. */
    SHORTEST_INTERVAL_MS = 500,
    LONGEST_FAILURE_TIMEOUT_MS = 60 * 60 * 1000,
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

/* Leaves room to multiply. */
#define LARGEST_QUANTITY (UINT64_C(1) << 56)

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
    if (!digits || !unit || number > LARGEST_QUANTITY / unit->value)
        return fail(error, ERROR_INVALID, "\"%s\" is not a whole number with a unit, such as %s",
                    text, example);
    *quantity = number * unit->value;
    return true;
}

static bool parse_level(const char *text, uint64_t *number, struct error *error)
{
    const struct word *level = find_word(log_levels, text);
    if (!level)
        return fail(error, ERROR_INVALID,
                    "there is no level \"%s\"; use error, warning, info or debug", text);
    *number = level->value;
    return true;
}

static bool check_socket(const char *path, struct error *error)
{
    return address_from_path(&(struct sockaddr_un){0}, path, error);
}

static bool check_address(const char *address, struct error *error)
{
    return address_split(address, &(struct endpoint){0}, error);
}

#define FIELD(kind, field)                                                                         \
    SETTING_##kind, offsetof(struct config, field), sizeof((struct config *)NULL)->field

const struct setting settings[SETTINGS] = {
    {"state-dir", "DIR", "where checkpoints are kept", FIELD(PATH, state_dir)},
    {"socket", "PATH", "where clients connect", FIELD(PATH, socket), check_socket},
    {"node", "NAME", "this node's name, unique in the cluster", FIELD(TEXT, node)},
    {"domain", "NAME", "its rack or zone; copies go to others", FIELD(TEXT, domain)},
    {"listen", "HOST:PORT", "where other nodes connect", FIELD(TEXT, listen), check_address},
    {"advertise", "HOST:PORT", "the address that they use", FIELD(TEXT, advertise), check_address},
    {"key-file", "FILE", "the cluster key, from `epochctl keygen`", FIELD(PATH, key_file)},
    {"catalog", "WHERE", "embedded, epochd://HOST:PORT or etcd://HOST:PORT,...",
     FIELD(TEXT, catalog), catalog_check_name},
    {"etcd-ca", "FILE", "the authority that signed etcd's certificates", FIELD(PATH, etcd_ca)},
    {"etcd-cert", "FILE", "this node's certificate for etcd", FIELD(PATH, etcd_cert)},
    {"etcd-key", "FILE", "and its private key", FIELD(PATH, etcd_key)},
    {"archive", "DIR", "a shared mount to copy commits to", FIELD(PATH, archive)},
    {"archive-keep", "COUNT", "how many of each series stay there", FIELD(COUNT, archive_keep)},
    {"snapshot-memory", "SIZE", "shared memory for all workers' snapshots",
     FIELD(SIZE, snapshot_memory_bytes)},
    {"drain-bandwidth", "SIZE", "the most that saves write in a second; 0 for no cap",
     FIELD(SIZE, drain_bandwidth)},
    {"copy-bandwidth", "SIZE", "the most that is sent to other nodes in a second",
     FIELD(SIZE, copy_bandwidth)},
    {"failure-timeout", "TIME", "how long a node or a worker may be silent",
     FIELD(TIME, failure_timeout_ms)},
    {"repair-after", "TIME", "how long a node may be down before its copies are remade",
     FIELD(TIME, repair_after_ms)},
    {"stop-timeout", "TIME", "how long a stop may spend committing", FIELD(TIME, stop_timeout_ms)},
    {"log-level", "LEVEL", "error, warning, info or debug", FIELD(LEVEL, log_level)},
};

bool config_set(struct config *config, const struct setting *setting, const char *value,
                struct error *error)
{
    void *field = (char *)config + setting->offset;
    switch (setting->kind) {
    case SETTING_COUNT:
        return (text_to_number(value, UINT32_MAX, field) && *(uint64_t *)field > 0) ||
               fail(error, ERROR_INVALID, "\"%s\" is not a whole number from 1 up", value);
    case SETTING_SIZE:
        return parse_quantity(value, size_units, "512M or 16G", field, error);
    case SETTING_TIME:
        return parse_quantity(value, time_units, "30s or 5min", field, error);
    case SETTING_LEVEL:
        return parse_level(value, field, error);
    default:
        if ((setting->check && !setting->check(value, error)) ||
            !text_check_name(value, setting->size - 1, "the value", error))
            return false;
        text_copy(field, setting->size, value);
        return true;
    }
}

void config_set_defaults(struct config *config)
{
    uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    *config = (struct config){
        .catalog = EMBEDDED_CATALOG,
        .archive_keep = DEFAULT_ARCHIVE_KEEP,
        .failure_timeout_ms = DEFAULT_FAILURE_TIMEOUT_MS,
        .repair_after_ms = DEFAULT_REPAIR_AFTER_MS,
        .snapshot_memory_bytes = memory / DEFAULT_SHARE_OF_MEMORY / MIB * MIB,
        .stop_timeout_ms = DEFAULT_STOP_TIMEOUT_MS,
        .log_level = LOG_INFO,
    };
    address_default_state_dir(config->state_dir, sizeof config->state_dir);
    address_default_socket(config->socket, sizeof config->socket);
    gethostname(config->node, sizeof config->node - 1);
    text_clean(config->node);
}

static bool is_wildcard(const struct endpoint *endpoint)
{
    return endpoint->host[strspn(endpoint->host, "0.:")] == '\0';
}

static bool complete_addresses(struct config *config, struct error *error)
{
    struct endpoint endpoint;
    if (!*config->key_file)
        return fail(error, ERROR_INVALID,
                    "nothing listens without a key; make one with `epochctl keygen FILE`, and "
                    "give it as --key-file");
    if (*config->advertise)
        return (address_split(config->advertise, &endpoint, error) && !is_wildcard(&endpoint)) ||
               fail(error, ERROR_INVALID, "--advertise needs an address that other nodes can call");

    text_copy(config->advertise, sizeof config->advertise, config->listen);
    if (address_split(config->listen, &endpoint, error) && is_wildcard(&endpoint)) {
        gethostname(endpoint.host, sizeof endpoint.host - 1);
        text_format(config->advertise, sizeof config->advertise, "%s:%s", endpoint.host,
                    endpoint.port);
    }
    return true;
}

bool config_complete(struct config *config, struct error *error)
{
    if (config->failure_timeout_ms < SHORTEST_INTERVAL_MS ||
        config->failure_timeout_ms > LONGEST_FAILURE_TIMEOUT_MS)
        return fail(error, ERROR_INVALID, "--failure-timeout must be from 500ms to 1h");
    if (config->repair_after_ms < SHORTEST_INTERVAL_MS)
        return fail(error, ERROR_INVALID, "--repair-after must be at least 500ms");
    if ((config->drain_bandwidth && config->drain_bandwidth < MIB) ||
        (config->copy_bandwidth && config->copy_bandwidth < MIB))
        return fail(error, ERROR_INVALID, "a bandwidth must be at least 1M, or 0 for no cap");
    if (*config->listen)
        return complete_addresses(config, error);
    if (*config->advertise || text_after(REMOTE_SCHEME, config->catalog))
        return fail(error, ERROR_INVALID, "a node of a cluster needs --listen and --key-file");
    return true;
}

static void print_number(const struct setting *setting, uint64_t number, FILE *out)
{
    if (setting->kind == SETTING_LEVEL) {
        for (const struct word *level = log_levels; level->name; level++)
            if (level->value == number)
                fputs(level->name, out);
    } else if (setting->kind == SETTING_TIME) {
        fprintf(out, "%" PRIu64 "%s", number % 1000 ? number : number / 1000,
                number % 1000 ? "ms" : "s");
    } else if (setting->kind == SETTING_SIZE && number % MIB == 0) {
        fprintf(out, "%" PRIu64 "M", number / MIB);
    } else {
        fprintf(out, "%" PRIu64, number);
    }
}

void config_print(const struct config *config, FILE *out)
{
    for (const struct setting *setting = settings; setting < settings + SETTINGS; setting++) {
        const void *field = (const char *)config + setting->offset;
        if (setting->kind > SETTING_PATH) {
            fprintf(out, "%s = ", setting->name);
            print_number(setting, *(const uint64_t *)field, out);
            fputc('\n', out);
        } else if (*(const char *)field) {
            fprintf(out, "%s = %s\n", setting->name, (const char *)field);
        }
    }
}
