#include "daemon/config/load.h"

#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <syslog.h>
#include <unistd.h>

#include "common/address.h"
#include "common/error.h"
#include "common/own_store.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/memory.h"
#include "daemon/config/catalog_name.h"
#include "daemon/config/config.h"
#include "daemon/config/file.h"
#include "daemon/config/setting.h"
#include "daemon/config/systemd.h"
#include "daemon/model/archive_options.h"
#include "daemon/model/settings.h"
#include "proto/limits.h"

enum {
    MIB = 1024 * 1024,
    MINUTE_MS = 60 * 1000,

    DEFAULT_MEMORY_PERCENT = 25,
    DEFAULT_ARCHIVE_KEEP = 2,
    /* Room for the catalog, and for the removals that free the rest. */
    DEFAULT_RESERVE_PERCENT = 1,
    DEFAULT_FAILURE_TIMEOUT_MS = 5000,
    /* Long enough for a restart or a quick reboot. */
    DEFAULT_REPAIR_AFTER_MS = MINUTE_MS,
    DEFAULT_STOP_TIMEOUT_MS = MINUTE_MS,
    /* A job that is launched again finds its daemon, and a laptop is not left with one. */
    ON_DEMAND_IDLE_TIMEOUT_MS = 10 * MINUTE_MS,
    DEFAULT_STALL_AFTER_MS = 30 * MINUTE_MS,
    DEFAULT_KEEP_IN_MEMORY_MS = 10 * MINUTE_MS,
    DEFAULT_KEEP_FINISHED_MS = 24 * 60 * MINUTE_MS,
    /* Together, 18 TiB a round, at a rate that does not slow the training. */
    DEFAULT_SCRUB_EVERY_MS = 7 * 24 * 60 * MINUTE_MS,
    DEFAULT_SCRUB_BANDWIDTH = 32 * MIB,

    /* What connections leave for the store's walks. */
    RESERVED_DESCRIPTORS = 512,
};

size_t config_connection_limit(void)
{
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    rlim_t spare = files.rlim_max / 2 < RESERVED_DESCRIPTORS
                       ? files.rlim_max / 2
                       : files.rlim_max - RESERVED_DESCRIPTORS;
    return spare < LIMIT_CONNECTIONS ? spare : LIMIT_CONNECTIONS;
}

void config_set_defaults(struct config *config)
{
    *config = (struct config){
        .catalog = EMBEDDED_CATALOG,
        .archive_keep = DEFAULT_ARCHIVE_KEEP,
        .snapshot_memory_bytes = setting_memory_bytes(DEFAULT_MEMORY_PERCENT),
        .user_connections = config_connection_limit() / 2,
        .disk_reserve.percent = DEFAULT_RESERVE_PERCENT,
        .scrub_bandwidth = DEFAULT_SCRUB_BANDWIDTH,
        .failure_timeout_ms = DEFAULT_FAILURE_TIMEOUT_MS,
        .repair_after_ms = DEFAULT_REPAIR_AFTER_MS,
        .stop_timeout_ms = DEFAULT_STOP_TIMEOUT_MS,
        .stall_after_ms = DEFAULT_STALL_AFTER_MS,
        .keep_in_memory_ms = DEFAULT_KEEP_IN_MEMORY_MS,
        .keep_finished_ms = DEFAULT_KEEP_FINISHED_MS,
        .scrub_every_ms = DEFAULT_SCRUB_EVERY_MS,
        .log_level = LOG_INFO,
    };
    char state_dir[PATH_MAX];
    if (!systemd_path("STATE_DIRECTORY", "", state_dir, sizeof state_dir))
        address_default_state_dir(state_dir);
    text_copy(config->state_dir, sizeof config->state_dir, state_dir);
    if (!systemd_path("RUNTIME_DIRECTORY", "/epochd.sock", config->socket, sizeof config->socket))
        address_default_socket(config->socket);
    gethostname(config->node, sizeof config->node - 1);
    text_clean(config->node);
}

static size_t index_of(const struct config *config, const void *field)
{
    size_t index = 0;
    while (index < SETTINGS && (const char *)config + settings[index].offset != field)
        index++;
    assert(index < SETTINGS);
    return index;
}

bool config_was_given(const struct config *config, const void *field)
{
    return config->origins[index_of(config, field)] != ORIGIN_DEFAULT;
}

/* Fails, and says where the field was given. */
static bool blame(const struct config *config, const void *field, const char *why,
                  struct error *error)
{
    size_t index = index_of(config, field);
    if (config->origins[index] == ORIGIN_FLAG)
        return fail(error, ERROR_INVALID, "--%s: %s", settings[index].name, why);
    return fail(error, ERROR_INVALID, "%s:%d: %s: %s", config->file, config->origins[index],
                settings[index].name, why);
}

static bool is_wildcard(const char *address, struct endpoint *endpoint)
{
    struct error ignored;
    return address_split(address, endpoint, &ignored) &&
           endpoint->host[strspn(endpoint->host, "0.:")] == '\0';
}

static bool complete_addresses(struct config *config, struct error *error)
{
    struct endpoint endpoint;
    if (!*config->key_file)
        return blame(config, config->listen,
                     "nothing listens without a key; make one with `epochctl keygen FILE`, and "
                     "give it as key-file",
                     error);
    if (*config->advertise)
        return !is_wildcard(config->advertise, &endpoint) ||
               blame(config, config->advertise,
                     "other nodes cannot call a wildcard; give this node's name or address", error);

    text_copy(config->advertise, sizeof config->advertise, config->listen);
    if (is_wildcard(config->listen, &endpoint)) {
        gethostname(endpoint.host, sizeof endpoint.host - 1);
        text_format(config->advertise, sizeof config->advertise, "%s:%s", endpoint.host,
                    endpoint.port);
    }
    return true;
}

bool config_complete(struct config *config, struct error *error)
{
    if (*config->listen && strcmp(config->listen, config->metrics) == 0)
        return blame(config, config->metrics, "listen has that port; choose another", error);
    if (*config->listen)
        return complete_addresses(config, error);
    if (*config->advertise || text_after(REMOTE_SCHEME, config->catalog))
        return blame(config, *config->advertise ? config->advertise : config->catalog,
                     "this is for a node of a cluster; set listen and key-file too", error);
    return true;
}

/* The service's file may be absent. A link to one that is not mounted yet is an error. */
static bool read_any_file(struct config *config, const struct config_flags *flags,
                          struct error *error)
{
    char path[PATH_MAX];
    struct stat status;
    if (flags->file)
        return config_read_file(config, flags->file, error);
    bool has_path =
        flags->starter == STARTER_CLIENT
            ? own_store_config_file(path)
            : systemd_path("CONFIGURATION_DIRECTORY", "/epochd.conf", path, sizeof path);
    return !has_path || (lstat(path, &status) < 0 && errno == ENOENT) ||
           config_read_file(config, path, error);
}

static void adapt_defaults(struct config *config, enum starter starter)
{
    /* Nobody reads these two logs for what went well. */
    if (starter != STARTER_OPERATOR)
        config->log_level = LOG_WARNING;
    /* The nodes' disks go with the allocation. */
    if (starter == STARTER_RUN)
        config->archive_keep = ARCHIVE_KEEP_ALL;
    char store[PATH_MAX];
    if (starter == STARTER_CLIENT && own_store_path(store)) {
        config->idle_timeout_ms = ON_DEMAND_IDLE_TIMEOUT_MS;
        text_copy(config->state_dir, sizeof config->state_dir, store);
    }
}

/* Not that they can be read, since the check may be run by another user than the daemon's. */
bool config_check_files(const struct config *config, struct error *error)
{
    const char *const paths[] = {config->key_file, config->etcd_ca, config->etcd_cert,
                                 config->etcd_key};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        if (*paths[i] && access(paths[i], F_OK) < 0 && errno == ENOENT) {
            scoped_memory char *why = memory_format("there is no file %s", paths[i]);
            return blame(config, paths[i], why, error);
        }
    }
    return true;
}

bool config_load(struct config *config, const struct config_flags *flags, struct error *error)
{
    config_set_defaults(config);
    adapt_defaults(config, flags->starter);
    if (!read_any_file(config, flags, error))
        return false;
    for (size_t i = 0; i < SETTINGS; i++) {
        if (!flags->values[i])
            continue;
        config->origins[i] = ORIGIN_FLAG;
        if (!setting_parse(&settings[i], flags->values[i], config, error))
            return blame(config, (char *)config + settings[i].offset, error->text, error);
    }
    return config_complete(config, error);
}

struct archive_options config_archive_options(const struct config *config)
{
    return (struct archive_options){(enum s3_addressing)config->s3_addressing,
                                    config->s3_instance_metadata};
}
