#include "client/cli/invocation/options.h"

#include <limits.h>
#include <pwd.h>
#include <string.h>

#include "client/cli/json/timestamp.h"
#include "client/cli/results/job_filter.h"
#include "common/quantity.h"
#include "common/rules.h"
#include "epochd.h"

enum {
    DEFAULT_TIMEOUT_SECONDS = 30,
    DEFAULT_GRACE_MS = 10 * 60 * 1000,
    /* Workers report their progress once a second. */
    LEAST_STALL_MS = 3000,
};

const struct option_spec option_specs[OPTION_COUNT] = {
    [OPTION_SERIES] = {"series", "NAME", "that series, and not all of them or the backup"},
    [OPTION_USER] = {"user", "USER", "act for that user, by name or uid"},
    [OPTION_YES] = {"yes", NULL, "do not ask first"},
    [OPTION_ALL] = {"all", NULL,
                    "also damaged and rejected checkpoints, or jobs that finished long ago"},
    [OPTION_STATE] = {"state", "STATES", "only jobs in those, such as running,starting"},
    [OPTION_SAFETY] = {"safety", "WORDS", "only jobs that are so, such as trouble or unsaved,lost"},
    [OPTION_CLUSTER] = {"cluster", NULL, "add up what users and jobs have on all nodes"},
    [OPTION_SINCE] = {"since", "TIME", "such as 12h, 7d or 2026-03-01; by default 30d"},
    [OPTION_DIR] = {"dir", "DIR", "the checkpoints that another tool wrote there"},
    [OPTION_BEST] = {"best", NULL, "the best, by the series' policy"},
    [OPTION_TENSORFLOW] = {"tensorflow", NULL, "add it to the TensorFlow directory PATH"},
    [OPTION_PREFIX] = {"prefix", "NAME", "with --tensorflow, under this name"},
    [OPTION_STATE_FILE] = {"state-file", "NAME",
                           "TensorFlow's state file, if it is not \"checkpoint\""},
    [OPTION_EPOCH] = {"epoch", "N", "the epoch that it was saved in, from 0"},
    [OPTION_STEP] = {"step", "N", "and the last finished step, from 0"},
    [OPTION_STAGE] = {"stage", "N", "the stage of the program that resumes it, from 0"},
    [OPTION_AS_ONE] = {"as-one", NULL,
                       "the directory is one checkpoint, though it looks like several"},
    [OPTION_UNDO] = {"undo", NULL, "let the node take copies again"},
    [OPTION_FORGET] = {"forget", NULL, "forget a node that is down, and all that it held"},
    [OPTION_NEW_ARCHIVE] = {"new-archive", NULL, "use the archive that this node now has, or none"},
    [OPTION_ADD] = {"add", NULL, "first: add a new key, which nodes then accept"},
    [OPTION_SWITCH] = {"switch", NULL, "second: have nodes call with the new key"},
    [OPTION_RETIRE] = {"retire", NULL, "last: remove the old key"},
    [OPTION_REVOKE] = {"revoke", "USER", "refuse the keys that were made for that user so far"},
    [OPTION_ARCHIVE] = {"archive", "WHERE",
                        "a shared directory or s3://BUCKET/PREFIX, for this job alone"},
    [OPTION_STATE_DIR] = {"state-dir", "DIR", "start a private daemon, on that disk"},
    [OPTION_CONFIG] = {"config", "FILE", "more settings for a private daemon"},
    [OPTION_RESTARTS] = {"restarts", "N", "launch the command again after so many failures"},
    [OPTION_STALL_AFTER] = {"stall-after", "TIME", "a rank that is idle for so long has failed"},
    [OPTION_GRACE] = {"grace", "TIME", "how long a stop may take; usually 10min"},
    [OPTION_NODES] = {"nodes", "N", "outside Slurm: how many nodes run this"},
    [OPTION_NODE_RANK] = {"node-rank", "I", "which of them this is, from 0"},
    [OPTION_HEAD] = {"head", "HOST[:PORT]", "where the others reach the first"},
    [OPTION_PORT] = {"port", "PORT", "listen on that port, and not on any that is free"},
    [OPTION_JSON] = {"json", NULL, "print the result as JSON"},
    [OPTION_ADDRESS] = {"address", "ADDRESS",
                        "a socket, or tcp://HOST:PORT; by default $EPOCHD_ADDRESS"},
    [OPTION_KEY_FILE] = {"key-file", "FILE", "the key for TCP; by default $EPOCHD_KEY_FILE"},
    [OPTION_TIMEOUT] = {"timeout", "SECONDS", "give up after so long without progress; usually 30"},
    [OPTION_HELP] = {"help", NULL, "describe epochctl, or one command"},
    [OPTION_VERSION] = {"version", NULL, "print the version"},
};

struct invocation options_defaults(void)
{
    return (struct invocation){.connection.timeout_ms = DEFAULT_TIMEOUT_SECONDS * INT64_C(1000),
                               .node_mode = pb_NodeMode_DRAINING,
                               .run.grace_ms = DEFAULT_GRACE_MS,
                               .epoch = EPOCHD_UNSET,
                               .step = EPOCHD_UNSET,
                               .stage = EPOCHD_UNSET,
                               .failure_code = EXIT_REFUSED};
}

static bool select_user(pb_Selection *selection, const char *name, struct error *error)
{
    const struct passwd *user = getpwnam(name);
    uint64_t uid = user ? user->pw_uid : 0;
    if (!user && !text_to_number(name, UINT32_MAX, &uid))
        return fail(error, ERROR_INVALID, "there is no user \"%s\"", name);
    selection->has_uid = true;
    selection->uid = (uint32_t)uid;
    return true;
}

static bool set_timeout(struct invocation *invocation, const char *text, struct error *error)
{
    uint64_t seconds;
    if (!text_to_number(text, LIMIT_TIMEOUT_SECONDS, &seconds) || seconds == 0)
        return fail(error, ERROR_INVALID, "--timeout takes whole seconds, from 1 to %d",
                    LIMIT_TIMEOUT_SECONDS);
    invocation->connection.timeout_ms = invocation->wait_ms = (int64_t)seconds * 1000;
    return true;
}

static bool set_since(int64_t *since_ms, const char *text, struct error *error)
{
    uint64_t ago_ms;
    time_t seconds;
    if (quantity_parse(text, MEASURE_TIME, &ago_ms, error))
        *since_ms = clock_read_ms(CLOCK_REALTIME) - (int64_t)ago_ms;
    else if (timestamp_read_typed(text, &seconds))
        *since_ms = seconds * INT64_C(1000);
    else
        return fail(error, ERROR_INVALID,
                    "--since takes a time ago, such as 12h or 7d, or a date, such as 2026-03-01 or "
                    "\"2026-03-01 14:00\"; not \"%s\"",
                    text);
    return true;
}

static bool set_counter(int64_t *counter, const char *text, struct error *error)
{
    uint64_t number;
    if (!text_to_number(text, INT64_MAX - 1, &number))
        return fail(error, ERROR_INVALID, "\"%s\" is not an epoch or a step; count from 0", text);
    *counter = (int64_t)number;
    return true;
}

static bool check_file_name(const char *name, const char *what, struct error *error)
{
    return rules_check_name(name, NAME_MAX, what, error) &&
           (!strchr(name, '/') || fail(error, ERROR_INVALID, "%s takes a name, not a path", what));
}

static bool set_count(uint32_t *count, enum option_id option, const char *text, uint32_t least,
                      uint32_t most, struct error *error)
{
    uint64_t number;
    if (!text_to_number(text, most, &number) || number < least)
        return fail(error, ERROR_INVALID, "--%s takes a whole number from %u to %u",
                    option_specs[option].name, least, most);
    *count = (uint32_t)number;
    return true;
}

static bool set_time(uint64_t *ms, enum option_id option, const char *text, uint64_t least_ms,
                     struct error *error)
{
    if (!quantity_parse(text, MEASURE_TIME, ms, error))
        return fail(error, ERROR_INVALID, "--%s: %s", option_specs[option].name, error->text);
    return *ms >= least_ms ||
           fail(error, ERROR_INVALID, "--%s must be at least %s", option_specs[option].name,
                quantity_format(least_ms, MEASURE_TIME).text);
}

/* An empty one is most likely a variable that is not set. */
static bool set_text(const char **field, enum option_id option, const char *text,
                     struct error *error)
{
    *field = text;
    return rules_check_name(text, LIMIT_STATE_DIR_BYTES, "its value", error) ||
           fail(error, ERROR_INVALID, "--%s: %s", option_specs[option].name, error->text);
}

static bool apply_to_run(struct run_options *run, enum option_id option, const char *value,
                         struct error *error)
{
    switch (option) {
    case OPTION_ARCHIVE:
        return set_text(&run->archive, option, value, error);
    case OPTION_STATE_DIR:
        return set_text(&run->state_dir, option, value, error);
    case OPTION_CONFIG:
        return set_text(&run->config, option, value, error);
    case OPTION_HEAD:
        return set_text(&run->head, option, value, error);
    case OPTION_RESTARTS:
        return set_count(&run->restarts, option, value, 0, LIMIT_RESTARTS, error);
    case OPTION_NODES:
        return set_count(&run->nodes, option, value, 1, LIMIT_NODES, error);
    case OPTION_NODE_RANK:
        run->has_node_rank = true;
        return set_count(&run->node_rank, option, value, 0, LIMIT_NODES - 1, error);
    case OPTION_STALL_AFTER:
        return set_time(&run->stall_after_ms, option, value, LEAST_STALL_MS, error);
    case OPTION_GRACE:
        return set_time(&run->grace_ms, option, value, 1, error);
    default:
        return true;
    }
}

static bool set_key_change(struct invocation *invocation, enum key_change change,
                           struct error *error)
{
    if (invocation->key_change)
        return fail(error, ERROR_INVALID, "give one of --add, --switch, --retire and --revoke");
    invocation->key_change = change;
    return true;
}

static bool check_once(const char *earlier, const char *name, struct error *error)
{
    return !earlier ||
           fail(error, ERROR_INVALID, "give --%s once, with commas between its words", name);
}

static bool apply_to_administration(struct invocation *invocation, enum option_id option,
                                    const char *value, struct error *error)
{
    switch (option) {
    case OPTION_STATE:
        return check_once(invocation->states, "state", error) &&
               job_filter_check_states(invocation->states = value, error);
    case OPTION_SAFETY:
        return check_once(invocation->safeties, "safety", error) &&
               job_filter_check_safeties(invocation->safeties = value, error);
    case OPTION_CLUSTER:
        return invocation->whole_cluster = true;
    case OPTION_SINCE:
        return set_since(&invocation->since_ms, value, error);
    case OPTION_ADD:
        return set_key_change(invocation, KEY_ADD, error);
    case OPTION_SWITCH:
        return set_key_change(invocation, KEY_SWITCH, error);
    case OPTION_RETIRE:
        return set_key_change(invocation, KEY_RETIRE, error);
    case OPTION_REVOKE:
        return set_key_change(invocation, KEY_REVOKE, error) &&
               select_user(&invocation->selection, value, error);
    default:
        return apply_to_run(&invocation->run, option, value, error);
    }
}

bool options_apply(struct invocation *invocation, enum option_id option, const char *value,
                   struct error *error)
{
    pb_Selection *selection = &invocation->selection;
    switch (option) {
    case OPTION_ALL:
        invocation_include_unusable(invocation);
        return true;
    case OPTION_JSON:
        return invocation->json = true;
    case OPTION_YES:
        return invocation->yes = true;
    case OPTION_BEST:
        return invocation->best = true;
    case OPTION_TENSORFLOW:
        return invocation->tensorflow = true;
    case OPTION_AS_ONE:
        return invocation->as_one = true;
    case OPTION_NEW_ARCHIVE:
        return invocation->new_archive = true;
    case OPTION_ADDRESS:
        invocation->connection.address = value;
        return true;
    case OPTION_KEY_FILE:
        invocation->connection.key_file = value;
        return true;
    case OPTION_DIR:
        invocation->path = value;
        return true;
    case OPTION_PREFIX:
        invocation->prefix = value;
        return true;
    case OPTION_STATE_FILE:
        return check_file_name(invocation->state_file = value, "--state-file", error);
    case OPTION_EPOCH:
        return set_counter(&invocation->epoch, value, error);
    case OPTION_STEP:
        return set_counter(&invocation->step, value, error);
    case OPTION_STAGE:
        return set_counter(&invocation->stage, value, error);
    case OPTION_UNDO:
    case OPTION_FORGET:
        if (invocation->node_mode != pb_NodeMode_DRAINING)
            return fail(error, ERROR_INVALID, "give one of --undo and --forget");
        invocation->node_mode = option == OPTION_UNDO ? pb_NodeMode_ACTIVE : pb_NodeMode_GONE;
        return true;
    case OPTION_SERIES:
        selection->has_series = true;
        SET_TEXT(selection->series, value);
        return rules_check_series_name(value, error);
    case OPTION_USER:
        return select_user(selection, value, error);
    case OPTION_PORT:
        return set_count(&invocation->port, option, value, 0, UINT16_MAX, error);
    case OPTION_TIMEOUT:
        return set_timeout(invocation, value, error);
    default:
        return apply_to_administration(invocation, option, value, error);
    }
}
