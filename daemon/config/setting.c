#include "daemon/config/setting.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>
#include <syslog.h>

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
    /* A few ticks of the core. */
    SHORTEST_INTERVAL_MS = 500,
    LONGEST_FAILURE_TIMEOUT_MS = 60 * 60 * 1000,
    /* Below this, one block would take longer than others wait for progress. */
    LEAST_BANDWIDTH = 1024 * 1024,
    /* All of a disk would leave room for nothing. */
    LARGEST_PERCENTAGE = 99,
};

static const struct choice log_levels[] = {
    {"error", LOG_ERR}, {"warning", LOG_WARNING}, {"info", LOG_INFO}, {"debug", LOG_DEBUG}, {NULL},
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

static bool check_address(const char *address, struct error *error)
{
    return address_split(address, &(struct endpoint){0}, error);
}

#define FIELD(kind, field)                                                                         \
    offsetof(struct config, field), sizeof((struct config *)NULL)->field, SETTING_##kind
#define LIVE(kind, field) FIELD(kind, field), .reloads = true
#define BANDWIDTH(field) LIVE(SIZE, field), .off = "off", .least = LEAST_BANDWIDTH
#define PERIOD(field) LIVE(LONG_TIME, field), .off = "never", .least = SHORTEST_INTERVAL_MS

const struct setting settings[SETTINGS] = {
    {"state-dir", "DIR", "where checkpoints are kept", FIELD(PATH, state_dir)},
    {"socket", "PATH", "where clients connect", FIELD(PATH, socket), .check = address_check_path},
    {"node", "NAME", "this node's name, unique in the cluster", FIELD(TEXT, node)},
    {"domain", "NAME", "its rack or zone; copies go to others", FIELD(TEXT, domain)},
    {"listen", "HOST:PORT", "where other nodes connect", FIELD(TEXT, listen),
     .check = check_address},
    {"advertise", "HOST:PORT", "the address that they use", FIELD(TEXT, advertise),
     .check = check_address},
    {"key-file", "FILE", "the cluster key, from `epochctl keygen`", FIELD(PATH, key_file)},
    {"catalog", "WHERE", "embedded, epochd://HOST:PORT or etcd://HOST:PORT,...",
     FIELD(TEXT, catalog), .check = catalog_check_name},
    {"etcd-ca", "FILE", "the authority that signed etcd's certificates", FIELD(PATH, etcd_ca)},
    {"etcd-cert", "FILE", "this node's certificate for etcd", FIELD(PATH, etcd_cert)},
    {"etcd-key", "FILE", "and its private key", FIELD(PATH, etcd_key)},
    {"archive", "WHERE", "a shared mount or s3://BUCKET/PREFIX, to copy commits to",
     FIELD(PATH, archive), .check = archive_check_address},
    {"archive-keep", "COUNT", "how many of each series stay there, or all",
     LIVE(COUNT, archive_keep), .least = 1, .unbounded = "all"},
    {"s3-addressing", "STYLE", "where the bucket's name goes: auto, path or virtual",
     FIELD(CHOICE, s3_addressing), .choices = addressings},
    {"s3-instance-metadata", "on|off", "whether to ask EC2's metadata service for keys",
     FIELD(CHOICE, s3_instance_metadata), .choices = switches},
    {"snapshot-memory", "SIZE", "shared memory for all workers' snapshots",
     LIVE(SIZE, snapshot_memory_bytes), .off = "0"},
    {"keep-in-memory", "TIME", "how long a crashed job's last snapshot stays there",
     LIVE(TIME, keep_in_memory_ms), .off = "off", .least = SHORTEST_INTERVAL_MS},
    {"disk-reserve", "SIZE", "what stays free on the disk; or a percentage",
     LIVE(SHARE, disk_reserve), .off = "0"},
    {"user-disk", "SIZE", "the disk that each user may fill", LIVE(SIZE, user_disk_bytes),
     .off = "off"},
    {"user-snapshot-memory", "SIZE", "the shared memory that each may have",
     LIVE(SIZE, user_snapshot_bytes), .off = "off"},
    {"user-connections", "COUNT", "the connections that each may have",
     LIVE(COUNT, user_connections), .off = "off"},
    {"save-bandwidth", "SIZE", "the most that saves write in a second", BANDWIDTH(save_bandwidth)},
    {"copy-bandwidth", "SIZE", "the most that is sent to other nodes in a second",
     BANDWIDTH(copy_bandwidth)},
    {"scrub-bandwidth", "SIZE", "the most that a scrub reads in a second",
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
    {"metrics", "HOST:PORT", "where /metrics and /health are served", FIELD(TEXT, metrics),
     .off = "off", .check = check_address},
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

bool setting_is_relative(const struct setting *setting, const char *value)
{
    bool is_url = setting->offset == offsetof(struct config, archive) && archive_is_url(value);
    return setting->kind == SETTING_PATH && *value && *value != '/' && !is_url;
}

bool setting_is_text(const struct setting *setting)
{
    return setting->kind == SETTING_TEXT || setting->kind == SETTING_PATH;
}

static enum measure measure_of(const struct setting *setting)
{
    if (setting->kind == SETTING_TIME)
        return MEASURE_TIME;
    return setting->kind == SETTING_LONG_TIME ? MEASURE_LONG_TIME : MEASURE_BYTES;
}

static bool means_off(const char *value)
{
    static const char *const words[] = {"0", "off", "never", "none"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strcasecmp(value, words[i]) == 0)
            return true;
    return false;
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

static bool parse_choice(const struct choice *choices, const char *value, uint64_t *chosen,
                         struct error *error)
{
    char names[LIMIT_TEXT_BYTES] = "";
    for (const struct choice *choice = choices; choice->name; choice++) {
        if (strcasecmp(choice->name, value) == 0) {
            *chosen = choice->value;
            return true;
        }
        text_append(names, sizeof names, "%s%s", *names ? ", " : "", choice->name);
    }
    return fail(error, ERROR_INVALID, "\"%s\" is not one of %s", value, names);
}

bool setting_parse(const struct setting *setting, const char *value, struct config *config,
                   struct error *error)
{
    void *field = (char *)config + setting->offset;
    if ((setting->off && means_off(value)) ||
        (setting->unbounded && strcasecmp(value, setting->unbounded) == 0)) {
        memset(field, 0, setting->size);
        return true;
    }
    switch (setting->kind) {
    case SETTING_TEXT:
    case SETTING_PATH:
        return parse_text(setting, value, field, error);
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
    for (const struct choice *choice = setting->choices; choice && choice->name; choice++)
        if (choice->value == number)
            return memory_copy_text(choice->name);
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
