/*
 * 1. The head listens, and puts a note with its address and a random key into the archive, which
 *    only those who may read the checkpoints can read. With no archive, that is the user's home.
 *    A port in --head and a --key-file stand in for the note.
 * 2. The others look for the note, call the head, and say how they were started.
 * 3. Once all agree, the head removes the note and sends each a new key, for the daemons. So a
 *    note is worth nothing afterwards.
 *
 * A note that a dead head has left leads nowhere, and is read again until there is a new one.
 */
#include "client/cli/run/meeting.h"

#include <inttypes.h>
#include <sys/random.h>
#include <xxhash.h>

#include "client/cli/json/field.h"
#include "client/cli/run/helper.h"
#include "client/cli/run/process.h"
#include "client/cli/terminal/prompt.h"
#include "client/lib/base/api.h"
#include "common/clock.h"
#include "common/own_store.h"
#include "common/scope.h"

enum {
    SLICE_MS = 100,
    LONGEST_PAUSE_MS = 2000,
    HELLO_MS = 5000,
    /* After this long, a line says what is awaited. */
    PATIENCE_MS = 15 * 1000,
};

struct meeting {
    const struct plan *plan;
    struct group *group;
    struct terms *terms;
    json_t *hello;
    int64_t began_ms;
    bool has_complained;
    char place[PATH_MAX], note_name[32];
    json_t *given_note; /* by the options, or NULL */
    uint16_t port;      /* of --head, or 0 */
    char host[LIMIT_ADDRESS_BYTES + 1];
};

static json_t *key_to_json(const struct key *key)
{
    json_t *bytes = json_array();
    for (size_t i = 0; i < sizeof key->secret; i++)
        json_array_append_new(bytes, json_integer(key->secret[i]));
    return bytes;
}

static struct key key_from_json(const json_t *message)
{
    struct key key = {.for_cluster = true};
    for (size_t i = 0; i < sizeof key.secret; i++)
        key.secret[i] =
            (uint8_t)json_integer_value(json_array_get(json_object_get(message, "key"), i));
    return key;
}

/* Slurm's name for a node need not be one that DNS knows, nor need the machine's own. */
static json_t *make_note(const struct meeting *meeting, const struct key *key, uint16_t port)
{
    char own[LIMIT_ADDRESS_BYTES] = "";
    gethostname(own, sizeof own - 1);
    json_t *hosts = *meeting->host ? json_pack("[s]", meeting->host)
                                   : json_pack("[s, s]", own, meeting->plan->allocation.node);
    return json_pack("{s:o, s:i, s:o}", "hosts", hosts, "port", port, "key", key_to_json(key));
}

static struct helper_call note_call(const struct meeting *meeting, const char *action)
{
    return (struct helper_call){.action = action,
                                .note = meeting->note_name,
                                .archive = meeting->place,
                                .config = meeting->plan->options->config};
}

static bool may_wait_for(struct meeting *meeting, const char *what, struct error *error)
{
    int64_t waited_ms = clock_steady_ms() - meeting->began_ms;
    if (process_is_signalled())
        return fail(error, ERROR_INTERRUPTED, "a signal came before the launch");
    if (waited_ms >= plan_start_timeout_ms(meeting->plan))
        return fail(error, ERROR_TIMEOUT, "waited %" PRId64 " s for %s", waited_ms / 1000, what);
    if (waited_ms >= PATIENCE_MS && !meeting->has_complained && meeting->plan->allocation.rank <= 1)
        prompt_say("waiting for %s", what);
    meeting->has_complained |= waited_ms >= PATIENCE_MS;
    return true;
}

static bool take_port(struct terms *terms, const char *host, struct error *error)
{
    uint16_t port = 0;
    terms->port_holder = link_bind_port(&port, error);
    text_format(terms->listen, sizeof terms->listen, "%s:%u", host, port);
    return terms->port_holder >= 0;
}

/* The head ------------------------------------------------------------------------------------ */

static bool check_hello(const struct meeting *meeting, const json_t *hello, struct error *error)
{
    static const char *const alike[][2] = {{"version", "version of epochd"},
                                           {"size", "number of nodes"},
                                           {"daemon", "kind of daemon"},
                                           {"archive", "archive"}};
    const char *node = text_of(hello, "node");
    if (*text_of(hello, "problem"))
        return fail(error, ERROR_UNAVAILABLE, "on node %s: %s", node, text_of(hello, "problem"));
    for (size_t i = 0; i < COUNT_OF(alike); i++)
        if (!has_text(hello, alike[i][0], text_of(meeting->hello, alike[i][0])))
            return fail(error, ERROR_MISMATCH, "the %s is \"%s\" on node %s, and \"%s\" on node %s",
                        alike[i][1], text_of(meeting->hello, alike[i][0]),
                        text_of(meeting->hello, "node"), text_of(hello, alike[i][0]), node);
    return true;
}

static bool is_loopback(const char *host)
{
    return text_after("127.", host) || text_after("[::1]", host);
}

/* A caller without the key is ignored. Keeps the first disagreement in `problem`. */
static void admit(struct meeting *meeting, int listener, const struct key *key,
                  struct error *problem)
{
    struct link link;
    json_auto_t *hello = link_accept(&link, listener, key) ? link_receive(&link, HELLO_MS) : NULL;
    size_t place = (size_t)number_of(hello, "rank") - 1;
    struct error error;
    if (hello && !check_hello(meeting, hello, &error) && !problem->code)
        *problem = error;
    struct member *member = place < meeting->group->count ? &meeting->group->members[place] : NULL;
    /* Shows whether the one before has gone, as when its container has been restarted. */
    if (member)
        json_decref(link_receive(&member->link, 0));
    if (!member || member->link.tls) {
        link_send(&link,
                  json_pack("{s:s}", "problem",
                            problem->code ? problem->text : "another node has this --node-rank"));
        link_close(&link);
        return;
    }
    meeting->terms->daemons += !*member->node && is_true(hello, "is_first");
    member->link = link;
    text_copy(member->node, sizeof member->node, text_of(hello, "node"));
    /* The others reach our daemon as they have reached us. */
    if (is_true(hello, "is_first") &&
        (!*meeting->terms->listen || is_loopback(meeting->terms->listen)))
        link_own_host(&link, meeting->terms->listen);
}

/* Gives the first place that is free, as it is again if that node's process has gone. */
static size_t hear_members(const struct group *group, struct error *error)
{
    size_t first = group->count;
    for (size_t i = group->count; i-- > 0;) {
        json_auto_t *farewell = link_receive(&group->members[i].link, 0);
        if (farewell)
            error_set(error, ERROR_INTERRUPTED, "a signal came before the launch, on node %s",
                      group->members[i].node);
        first = group->members[i].link.tls ? first : i;
    }
    return first;
}

static bool await_members(struct meeting *meeting, int listener, const struct key *key,
                          struct error *error)
{
    const struct group *group = meeting->group;
    struct error problem = {0};
    check_hello(meeting, meeting->hello, &problem);
    /* Even with a problem, since the others should hear of it. */
    for (size_t next; (next = hear_members(group, &problem)) < group->count &&
                      problem.code != ERROR_INTERRUPTED;) {
        char what[LIMIT_TEXT_BYTES];
        text_format(what, sizeof what, "`epochctl run` on node %zu of the nodes 0 to %zu", next + 1,
                    group->count);
        if (!may_wait_for(meeting, what, error))
            return problem.code && fail(error, problem.code, "%s", problem.text);
        struct pollfd caller = {.fd = listener, .events = POLLIN};
        for (size_t i = 0; i < group->count && poll(&caller, 1, i ? 0 : SLICE_MS) > 0; i++)
            admit(meeting, listener, key, &problem);
    }
    *error = problem;
    return !problem.code;
}

static bool gather(struct meeting *meeting, struct error *error)
{
    struct key key = key_from_json(meeting->given_note);
    uint16_t port = meeting->port;
    scoped_fd listener = link_bind_port(&port, error);
    if (listener < 0 || (!meeting->given_note && !key_generate(&key, error)))
        return false;
    if (listen(listener, SOMAXCONN) < 0)
        return fail_errno(error, "cannot listen on the TCP port %u", port);
    if (meeting->given_note)
        return await_members(meeting, listener, &key, error);

    json_auto_t *note = make_note(meeting, &key, port);
    scoped_memory char *text = json_dumps(note, JSON_COMPACT);
    struct helper_call call = note_call(meeting, "put");
    call.input = text;
    bool is_put = helper_call(&call, error);
    /* A signal may have come just after it was put. */
    if (!is_put && error->code != ERROR_INTERRUPTED)
        return false;
    bool have_come = is_put && await_members(meeting, listener, &key, error);
    call = note_call(meeting, "remove");
    call.outlasts_signals = true;
    helper_call(&call, &(struct error){0});
    return have_come;
}

static bool lead(struct meeting *meeting, struct error *error)
{
    struct terms *terms = meeting->terms;
    char host[sizeof terms->listen];
    bool has_met = gather(meeting, error) && key_generate(&terms->cluster_key, error);
    text_copy(host, sizeof host, terms->listen);
    has_met = has_met && (!*host || !meeting->plan->is_private || take_port(terms, host, error));
    for (size_t i = 0; i < meeting->group->count; i++)
        link_send(&meeting->group->members[i].link,
                  has_met ? json_pack("{s:s, s:s, s:i, s:o}", "run", terms->run_id, "catalog",
                                      terms->listen, "daemons", terms->daemons, "key",
                                      key_to_json(&terms->cluster_key))
                          : json_pack("{s:s, s:b}", "problem", error->text, "is_signalled",
                                      error->code == ERROR_INTERRUPTED));
    return has_met;
}

/* The others ---------------------------------------------------------------------------------- */

/* Says in `what` why the head has not been reached. */
static void call_head(struct meeting *meeting, const json_t *note, char what[LIMIT_TEXT_BYTES])
{
    struct member *head = meeting->group->members;
    struct key key = key_from_json(note);
    const json_t *hosts = json_object_get(note, "hosts");
    for (size_t i = 0; i < json_array_size(hosts) && !head->link.tls; i++) {
        char address[LIMIT_ADDRESS_BYTES + 1];
        struct error error = {0};
        text_format(address, sizeof address, "%s:%d", text_at(hosts, i),
                    (int)number_of(note, "port"));
        text_copy(head->node, sizeof head->node, text_at(hosts, i));
        if (link_dial(&head->link, address, &key, &error))
            link_send(&head->link, json_incref(meeting->hello));
        text_format(what, LIMIT_TEXT_BYTES, "the first node, at %s: %s", address,
                    head->link.tls ? "it waits for others" : error.text);
    }
}

static bool find_head(struct meeting *meeting, char what[LIMIT_TEXT_BYTES], struct error *error)
{
    struct helper_call call = note_call(meeting, "get");
    if (!meeting->given_note && !helper_call(&call, error))
        return false;
    json_auto_t *note =
        meeting->given_note ? json_incref(meeting->given_note) : json_loads(call.output, 0, NULL);
    text_format(what, LIMIT_TEXT_BYTES,
                "the first node to leave its address in %s; if the nodes do not share that, give "
                "--head HOST:PORT and --key-file",
                meeting->place);
    call_head(meeting, note, what);
    return true;
}

static bool accept_terms(struct meeting *meeting, const json_t *welcome, struct error *error)
{
    struct terms *terms = meeting->terms;
    if (*text_of(welcome, "problem"))
        return fail(error, is_true(welcome, "is_signalled") ? ERROR_INTERRUPTED : ERROR_UNAVAILABLE,
                    "%s", text_of(welcome, "problem"));
    text_copy(terms->run_id, sizeof terms->run_id, text_of(welcome, "run"));
    terms->daemons = (uint32_t)number_of(welcome, "daemons");
    terms->cluster_key = key_from_json(welcome);
    if (!meeting->plan->is_private || !meeting->plan->allocation.is_first_on_node)
        return true;
    char host[sizeof terms->listen];
    link_own_host(&meeting->group->members->link, host);
    text_format(terms->catalog, sizeof terms->catalog, "epochd://%s", text_of(welcome, "catalog"));
    return take_port(terms, host, error);
}

static bool follow(struct meeting *meeting, struct error *error)
{
    struct link *link = &meeting->group->members->link;
    char what[LIMIT_TEXT_BYTES] = "the first node";
    for (int pause_ms = SLICE_MS / 4; may_wait_for(meeting, what, error);) {
        if (!link->tls && !find_head(meeting, what, error))
            return false;
        json_auto_t *welcome = link_receive(link, SLICE_MS);
        if (welcome)
            return accept_terms(meeting, welcome, error);
        if (!link->tls) {
            poll(NULL, 0, pause_ms);
            pause_ms = pause_ms * 2 < LONGEST_PAUSE_MS ? pause_ms * 3 / 2 : pause_ms;
        }
    }
    if (error->code == ERROR_INTERRUPTED)
        link_send(link, json_object());
    return false;
}

/* Both ---------------------------------------------------------------------------------------- */

static bool read_head_option(struct meeting *meeting, struct error *error)
{
    const char *head = meeting->plan->options->head;
    if (!head)
        return true;
    const char *colon = strrchr(head, ':');
    bool has_port = colon && !strchr(colon, ']');
    char address[LIMIT_STATE_DIR_BYTES + sizeof ":1"];
    struct endpoint endpoint;
    uint64_t port;
    text_format(address, sizeof address, has_port ? "%s" : "%s:1", head);
    if (!address_split(address, &endpoint, error) ||
        !text_to_number(endpoint.port, UINT16_MAX, &port))
        return fail(error, ERROR_INVALID, "--head: \"%s\" is neither HOST nor HOST:PORT", head);
    text_format(meeting->host, sizeof meeting->host, "%.*s",
                (int)(has_port ? (size_t)(colon - head) : strlen(head)), head);
    meeting->port = has_port ? (uint16_t)port : 0;

    const char *key_file = meeting->plan->connection.key_file;
    struct key key;
    if (!key_file || !has_port)
        return true;
    if (!key_read(key_file, &key, error))
        return false;
    meeting->given_note = make_note(meeting, &key, meeting->port);
    return true;
}

static bool choose_place(struct meeting *meeting, struct error *error)
{
    const struct plan *plan = meeting->plan;
    text_format(meeting->note_name, sizeof meeting->note_name, "%016" PRIx64,
                (uint64_t)XXH3_64bits(plan->allocation.id, strlen(plan->allocation.id)));
    text_copy(meeting->place, sizeof meeting->place, plan->archive);
    if (*meeting->place || meeting->given_note)
        return true;
    if (!own_store_base(meeting->place))
        return fail(error, ERROR_INVALID,
                    "this user has no home for the nodes to meet in; set HOME");
    text_append(meeting->place, sizeof meeting->place, ".runs");
    return true;
}

static json_t *make_hello(const struct plan *plan, const struct error *problem)
{
    const struct allocation *allocation = &plan->allocation;
    return json_pack("{s:s, s:i, s:o, s:s, s:b, s:s, s:o, s:s}", "version", PACKAGE_VERSION, "rank",
                     allocation->rank, "size", json_sprintf("%u", allocation->size), "node",
                     allocation->node, "is_first", allocation->is_first_on_node, "daemon",
                     plan->is_private ? "private" : "service", "archive",
                     field_clean_text(plan->archive), "problem",
                     problem->code ? problem->text : "");
}

static bool draw_run_id(struct terms *terms, struct error *error)
{
    uint64_t number;
    if (getentropy(&number, sizeof number) < 0)
        return fail_errno(error, "cannot choose an id for this run");
    text_format(terms->run_id, sizeof terms->run_id, "%016" PRIx64, number);
    return true;
}

bool meeting_hold(const struct plan *plan, const struct error *problem, struct group *group,
                  struct terms *terms, struct error *error)
{
    const struct allocation *allocation = &plan->allocation;
    *terms = (struct terms){.daemons = 1, .port_holder = -1};
    *group = (struct group){.is_head = allocation->rank == 0};
    if (allocation->size == 1 || problem->code == ERROR_INTERRUPTED) {
        *error = *problem;
        return !problem->code && draw_run_id(terms, error);
    }
    size_t count = group->is_head ? allocation->size - 1 : 1;
    json_auto_t *hello = make_hello(plan, problem);
    if (!(group->members = calloc(count, sizeof *group->members)))
        return fail_memory(error);
    group->count = count;

    /* The others may be long in coming. */
    if (problem->code)
        prompt_warn(problem->text);
    struct meeting meeting = {plan, group, terms, hello, clock_steady_ms()};
    bool has_met = draw_run_id(terms, error) && read_head_option(&meeting, error) &&
                   choose_place(&meeting, error) &&
                   (group->is_head ? lead(&meeting, error) : follow(&meeting, error));
    json_decref(meeting.given_note);
    return has_met;
}
