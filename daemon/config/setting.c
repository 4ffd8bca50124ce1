#include "daemon/config/setting.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>
#include <syslog.h>
#include <unistd.h>

#include "common/address.h"
#include "common/error.h"
#include "common/quantity.h"
#include "common/rules.h"
#include "common/scope.h"
#include "common/suggest.h"
#include "common/text.h"
#include "daemon/archive/archive.h"
#include "daemon/base/memory.h"
#include "daemon/config/catalog_name.h"
#include "daemon/config/config.h"
#include "daemon/model/archive_options.h"
#include "proto/limits.h"

enum {
    MIB = 1024 * 1024,
    /* A few ticks of the core. */
    SHORTEST_INTERVAL_MS = 500,
    LONGEST_FAILURE_TIMEOUT_MS = 60 * 60 * 1000,
    /* Below this, one block would take longer than others wait for progress. */
    LEAST_BANDWIDTH = MIB,
    /* All of a disk or of the memory would leave room for nothing. */
    LARGEST_PERCENTAGE = 99,
};

static const struct choice log_levels[] = {
    {"error", LOG_ERR},
    {"err", LOG_ERR},
    {"warning", LOG_WARNING},
    {"warn", LOG_WARNING},
    {"info", LOG_INFO},
    {"debug", LOG_DEBUG},
    {NULL},
};
static const struct choice labels[] = {
    {"none", LABELS_NONE}, {"users", LABELS_USERS}, {"jobs", LABELS_JOBS}, {NULL}};

static const struct choice addressings[] = {{"auto", S3_ADDRESSING_AUTO},
                                            {"path", S3_ADDRESSING_PATH},
                                            {"virtual", S3_ADDRESSING_VIRTUAL},
                                            {NULL}};
static const struct choice switches[] = {{"off", false}, {"on", true},     {"no", false},
                                         {"yes", true},  {"false", false}, {"true", true},
                                         {NULL}};

#define FIELD(kind, field)                                                                         \
    offsetof(struct config, field), sizeof((struct config *)NULL)->field, SETTING_##kind
#define LIVE(kind, field) FIELD(kind, field), .reloads = true
#define OPTIONAL(kind, field) FIELD(kind, field), .off = "none"
#define QUOTA(kind, field) LIVE(kind, field), .off = "off", .unbounded = "unlimited"
#define BANDWIDTH(field) QUOTA(RATE, field), .least = LEAST_BANDWIDTH
#define PERIOD(field) LIVE(LONG_TIME, field), .off = "never", .least = SHORTEST_INTERVAL_MS

const struct setting settings[SETTINGS] = {
    {"state-dir", "DIR", "where checkpoints are kept", FIELD(PATH, state_dir)},
    {"socket", "PATH", "where clients connect", FIELD(PATH, socket), .check = address_check_path},
    {"node", "NAME", "this node's name, unique in the cluster", FIELD(TEXT, node)},
    {"domain", "NAME", "its rack or zone; copies go to others", OPTIONAL(TEXT, domain)},
    {"listen", "HOST:PORT", "where other nodes connect", OPTIONAL(ADDRESS, listen)},
    {"advertise", "HOST:PORT", "the address that they use", FIELD(ADDRESS, advertise)},
    {"key-file", "FILE", "the cluster key, from `epochctl keygen`", OPTIONAL(PATH, key_file)},
    {"catalog", "WHERE", "embedded, epochd://HOST:PORT or etcd://HOST:PORT,...",
     FIELD(TEXT, catalog), .check = catalog_check_name},
    {"etcd-ca", "FILE", "the authority that signed etcd's certificates", OPTIONAL(PATH, etcd_ca)},
    {"etcd-cert", "FILE", "this node's certificate for etcd", OPTIONAL(PATH, etcd_cert)},
    {"etcd-key", "FILE", "and its private key", OPTIONAL(PATH, etcd_key)},
    {"archive", "WHERE", "a shared mount or s3://BUCKET/PREFIX, to copy commits to",
     OPTIONAL(PATH, archive), .check = archive_check_address},
    {"archive-keep", "COUNT", "how many of each series stay there, or all",
     LIVE(COUNT, archive_keep), .least = 1, .unbounded = "all"},
    {"s3-addressing", "STYLE", "where the bucket's name goes: auto, path or virtual",
     FIELD(CHOICE, s3_addressing), .choices = addressings},
    {"s3-instance-metadata", "on|off", "whether to ask EC2's metadata service for keys",
     FIELD(CHOICE, s3_instance_metadata), .choices = switches},
    {"snapshot-memory", "SIZE", "shared memory for all snapshots; or a percentage",
     LIVE(MEMORY, snapshot_memory_bytes), .off = "0"},
    {"keep-in-memory", "TIME", "how long a crashed job's last snapshot stays there",
     LIVE(TIME, keep_in_memory_ms), .off = "off", .least = SHORTEST_INTERVAL_MS},
    {"disk-reserve", "SIZE", "what stays free on the disk; or a percentage",
     LIVE(SHARE, disk_reserve), .off = "0"},
    {"user-disk", "SIZE", "the disk that each user may fill", QUOTA(SIZE, user_disk_bytes)},
    {"user-snapshot-memory", "SIZE", "the shared memory that each may have",
     QUOTA(MEMORY, user_snapshot_bytes)},
    {"user-connections", "COUNT", "the connections that each may have",
     QUOTA(COUNT, user_connections)},
    {"save-bandwidth", "RATE", "the most that saves write in a second", BANDWIDTH(save_bandwidth)},
    {"copy-bandwidth", "RATE", "the most that is sent to other nodes in a second",
     BANDWIDTH(copy_bandwidth)},
    {"scrub-bandwidth", "RATE", "the most that a scrub reads in a second",
     BANDWIDTH(scrub_bandwidth)},
    {"scrub-every", "TIME", "how often each copy is checked for damage", PERIOD(scrub_every_ms)},
    {"expire-after", "TIME", "how long a job may lie unused before it is deleted",
     PERIOD(expire_after_ms)},
    {"keep-finished", "TIME", "how long a final state stays after its program has exited",
     LIVE(LONG_TIME, keep_finished_ms), .least = SHORTEST_INTERVAL_MS},
    {"stall-after", "TIME", "how long a rank may make no progress", PERIOD(stall_after_ms)},
    {"failure-timeout", "TIME", "how long a node or a worker may be silent",
     FIELD(TIME, failure_timeout_ms), .least = SHORTEST_INTERVAL_MS,
     .most = LONGEST_FAILURE_TIMEOUT_MS},
    {"repair-after", "TIME", "when the copies of a node that is down are remade",
     LIVE(TIME, repair_after_ms), .least = SHORTEST_INTERVAL_MS},
    /* Not 0, which in systemd means no limit. */
    {"stop-timeout", "TIME", "how long a stop may spend committing", LIVE(TIME, stop_timeout_ms),
     .least = 1},
    {"idle-timeout", "TIME", "how long it may have no client before it stops",
     FIELD(TIME, idle_timeout_ms), .off = "never", .least = SHORTEST_INTERVAL_MS},
    {"metrics", "HOST:PORT", "where /metrics and /health are served", FIELD(ADDRESS, metrics),
     .off = "off"},
    {"metrics-labels", "WHICH", "whom the metrics name: none, users or jobs",
     LIVE(CHOICE, metrics_labels), .off = "none", .choices = labels},
    {"log-level", "LEVEL", "error, warning, info or debug", LIVE(CHOICE, log_level),
     .choices = log_levels},
};

const struct setting *setting_find(const char *key, struct error *error)
{
    scoped_memory char *name = memory_copy_text(key);
    for (char *underscore; (underscore = strchr(name, '_'));)
        *underscore = '-';

    struct suggestion suggestion = {name};
    for (const struct setting *setting = settings; setting < settings + SETTINGS; setting++) {
        if (strcasecmp(name, setting->name) == 0)
            return setting;
        suggestion_consider(&suggestion, setting->name);
    }
    if (suggestion.best)
        error_set(error, ERROR_INVALID, "there is no key \"%s\"; did you mean %s?", key,
                  suggestion.best);
    else
        error_set(error, ERROR_INVALID, "there is no key \"%s\"; `epochd --help` lists them", key);
    return NULL;
}

/* Also for no bound, which is stored as the same 0. */
static bool means_off(const struct setting *setting, const char *value)
{
    if (setting->unbounded &&
        (strcasecmp(value, setting->unbounded) == 0 || strcasecmp(value, "unlimited") == 0))
        return true;
    /* A rack may well be called 0. */
    bool is_zero = strcmp(value, "0") == 0 && setting->kind != SETTING_TEXT;
    return setting->off && (is_zero || strcasecmp(value, "off") == 0 ||
                            strcasecmp(value, "never") == 0 || strcasecmp(value, "none") == 0);
}

uint64_t setting_memory_bytes(uint64_t percent)
{
    uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    return memory * percent / 100 / MIB * MIB;
}

bool setting_is_relative(const struct setting *setting, const char *value)
{
    bool is_url = setting->offset == offsetof(struct config, archive) && archive_is_url(value);
    return setting->kind == SETTING_PATH && *value && *value != '/' && !is_url &&
           !means_off(setting, value);
}

bool setting_is_text(const struct setting *setting)
{
    return setting->kind == SETTING_TEXT || setting->kind == SETTING_PATH ||
           setting->kind == SETTING_ADDRESS;
}

static enum measure measure_of(const struct setting *setting)
{
    if (setting->kind == SETTING_RATE)
        return MEASURE_RATE;
    if (setting->kind == SETTING_TIME)
        return MEASURE_TIME;
    return setting->kind == SETTING_LONG_TIME ? MEASURE_LONG_TIME : MEASURE_BYTES;
}

static bool parse_text(const struct setting *setting, const char *value, char *text,
                       struct error *error)
{
    if ((setting->check && !setting->check(value, error)) ||
        !rules_check_name(value, setting->size - 1, "the value", error))
        return false;
    text_copy(text, setting->size, value);
    return true;
}

/* A port with no host stands for all of the machine's IPv4 addresses. */
static bool parse_address(const struct setting *setting, const char *value, char *text,
                          struct error *error)
{
    bool has_no_host = value[0] == ':' && isdigit((unsigned char)value[1]);
    scoped_memory char *address = memory_format("%s%s", has_no_host ? "0.0.0.0" : "", value);
    return address_split(address, &(struct endpoint){0}, error) &&
           parse_text(setting, address, text, error);
}

static bool parse_count(const struct setting *setting, const char *value, uint64_t *count,
                        struct error *error)
{
    return (text_to_number(value, UINT32_MAX, count) && *count >= setting->least) ||
           fail(error, ERROR_INVALID,
                "\"%s\" is not a whole number from %" PRIu64 " up to %" PRIu32, value,
                setting->least, UINT32_MAX);
}

static bool parse_quantity(const struct setting *setting, const char *value, uint64_t *amount,
                           struct error *error)
{
    enum measure measure = measure_of(setting);
    if (!quantity_parse(value, measure, amount, error))
        return false;
    if (setting->most && *amount > setting->most)
        return fail(error, ERROR_INVALID, "\"%s\" is too much; the limit is %s", value,
                    quantity_format(setting->most, measure).text);
    return *amount >= setting->least || (setting->off && *amount == 0) ||
           fail(error, ERROR_INVALID, "\"%s\" is too little; give at least %s%s%s", value,
                quantity_format(setting->least, measure).text, setting->off ? ", or " : "",
                setting->off ? setting->off : "");
}

static bool parse_share(const char *value, struct share *share, struct error *error)
{
    *share = (struct share){0};
    if (!strchr(value, '%'))
        return quantity_parse(value, MEASURE_BYTES, &share->bytes, error) ||
               fail(error, ERROR_INVALID, "%s; a percentage needs its %%", error->text);
    const char *rest = text_read_number(value, &share->percent);
    return (rest && strcmp(rest + strspn(rest, " "), "%") == 0 &&
            share->percent <= LARGEST_PERCENTAGE) ||
           fail(error, ERROR_INVALID,
                "\"%s\" is not a whole percentage up to %d%%; give one, or a size such as 20G",
                value, LARGEST_PERCENTAGE);
}

static bool parse_memory(const char *value, uint64_t *bytes, struct error *error)
{
    struct share share;
    if (!parse_share(value, &share, error))
        return false;
    *bytes = share.bytes + setting_memory_bytes(share.percent);
    return true;
}

static const char *name_of(const struct choice *choices, uint64_t value)
{
    while (choices->value != value)
        choices++;
    return choices->name;
}

static bool parse_choice(const struct choice *choices, const char *value, uint64_t *chosen,
                         struct error *error)
{
    char names[LIMIT_TEXT_BYTES] = "";
    for (const struct choice *choice = choices; choice->name; choice++) {
        if (strcasecmp(choice->name, value) == 0) {
            *chosen = choice->value;
            return true;
        }
        if (choice->name == name_of(choices, choice->value))
            text_append(names, sizeof names, "%s%s", *names ? ", " : "", choice->name);
    }
    return fail(error, ERROR_INVALID, "\"%s\" is not one of %s", value, names);
}

bool setting_parse(const struct setting *setting, const char *value, struct config *config,
                   struct error *error)
{
    void *field = (char *)config + setting->offset;
    if (means_off(setting, value)) {
        memset(field, 0, setting->size);
        return true;
    }
    switch (setting->kind) {
    case SETTING_TEXT:
    case SETTING_PATH:
        return parse_text(setting, value, field, error);
    case SETTING_ADDRESS:
        return parse_address(setting, value, field, error);
    case SETTING_MEMORY:
        return parse_memory(value, field, error);
    case SETTING_COUNT:
        return parse_count(setting, value, field, error);
    case SETTING_SHARE:
        return parse_share(value, field, error);
    case SETTING_CHOICE:
        return parse_choice(setting->choices, value, field, error);
    default:
        return parse_quantity(setting, value, field, error);
    }
}

static char *format_number(const struct setting *setting, uint64_t number)
{
    if ((setting->off || setting->unbounded) && number == 0)
        return memory_copy_text(setting->off ? setting->off : setting->unbounded);
    if (setting->kind == SETTING_COUNT)
        return memory_format("%" PRIu64, number);
    if (setting->choices)
        return memory_copy_text(name_of(setting->choices, number));
    return memory_copy_text(quantity_format(number, measure_of(setting)).text);
}

char *setting_format(const struct setting *setting, const struct config *config)
{
    const void *field = (const char *)config + setting->offset;
    if (setting_is_text(setting))
        return memory_copy_text(*(const char *)field || !setting->off ? field : setting->off);
    if (setting->kind != SETTING_SHARE)
        return format_number(setting, *(const uint64_t *)field);
    const struct share *share = field;
    return share->percent ? memory_format("%" PRIu64 "%%", share->percent)
                          : format_number(setting, share->bytes);
}

bool setting_reload(const struct setting *setting, struct config *to, const struct config *from)
{
    char *old = (char *)to + setting->offset;
    const char *new = (const char *)from + setting->offset;
    if ((setting_is_text(setting) ? strcmp(old, new) : memcmp(old, new, setting->size)) == 0)
        return false;
    if (setting->reloads)
        memcpy(old, new, setting->size);
    return true;
}
