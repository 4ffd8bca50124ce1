/*
 * As in daemon/net/links.c, two nodes may have called each other and so have two lines. Each sends
 * on the one that it had first, and closes all of them when any ends.
 */
#include "tests/sim/links.h"

#include "tests/sim/agenda.h"
#include "tests/sim/chance.h"
#include "tests/sim/disk.h"
#include "tests/sim/faults.h"
#include "tests/sim/plan.h"
#include "tests/sim/trace.h"

/* Of a line. Ends are never freed. */
struct end {
    struct list in_all, in_daemon;
    struct daemon *daemon;
    uint64_t node;     /* the other */
    struct host *host; /* the other's, or NULL if its address is unknown */
    struct end *other; /* NULL while the call is under way */
    bool open;
    int64_t due_ms; /* of the last message on its way here */
    int64_t silent_ms;
    struct blob *unsent;
    size_t unsent_count;
};

struct letter {
    struct end *to;
    struct blob message;
};

static struct {
    struct list ends;
    int64_t blocked_until_ms[MOST_HOSTS][MOST_HOSTS];
    struct traffic traffic;
} network = {.ends = {&network.ends, &network.ends}};

struct traffic links_traffic(void)
{
    return network.traffic;
}

static int64_t blocked_until(const struct host *from, const struct host *to)
{
    bool may_be = from->index < MOST_HOSTS && to->index < MOST_HOSTS;
    return may_be ? network.blocked_until_ms[from->index][to->index] : 0;
}

static int64_t clear_both_ways(const struct host *a, const struct host *b)
{
    return later_of(now_ms(), later_of(blocked_until(a, b), blocked_until(b, a)));
}

static int64_t latency(void)
{
    return chance_between(0, plan.message_ms) + fault_delay(FAULT_SLOW_MESSAGE);
}

/* Of what is sent to that end now. */
static int64_t next_arrival(struct end *to)
{
    int64_t clear_ms = later_of(now_ms(), blocked_until(to->host, to->daemon->host));
    return to->due_ms = later_of(to->due_ms, clear_ms + latency());
}

static void lose(void *subject);

static void lose_at(struct end *end, int64_t at_ms)
{
    int64_t timeout_ms = now_ms() + plan.failure_timeout_ms;
    end->silent_ms = at_ms < timeout_ms ? 0 : plan.failure_timeout_ms;
    agenda_add(at_ms < timeout_ms ? at_ms : timeout_ms, &end->daemon->awake_ms, lose, end);
}

static void close_end(struct end *end, enum parting parting)
{
    end->open = false;
    list_remove(&end->in_daemon);
    if (!end->other || !end->other->open)
        return;
    if (parting == PARTING_ORDERLY)
        lose_at(end->other, next_arrival(end->other));
    else if (parting == PARTING_ABRUPT)
        lose_at(end->other, later_of(now_ms(), blocked_until(end->daemon->host, end->host)) + 1);
    else
        lose_at(end->other, INT64_MAX);
}

static void lose(void *subject)
{
    struct end *lost = subject;
    if (!lost->open)
        return;
    trace(lost->daemon->host->name, "loses its link to %s", lost->host ? lost->host->name : "?");
    list_each (struct end, end, &lost->daemon->ends, in_daemon)
        if (end->node == lost->node)
            close_end(end, chance_one_in(2) ? PARTING_ORDERLY : PARTING_ABRUPT);
    daemon_feed(
        lost->daemon,
        &(struct event){.kind = EVENT_PEER_LOST, .node = lost->node, .silent_ms = lost->silent_ms});
}

void links_part(struct daemon *daemon, enum parting parting)
{
    list_each (struct end, end, &daemon->ends, in_daemon)
        close_end(end, parting);
}

static void deliver(void *subject)
{
    struct letter *letter = subject;
    const struct end *end = letter->to;
    if (end->open) {
        trace_message(end->daemon->host->name, "<-", end->host->name, &pb__peer__descriptor,
                      letter->message);
        faults_notice_activity(end->daemon->host);
        daemon_feed(end->daemon, &(struct event){.kind = EVENT_PEER_MESSAGE,
                                                 .node = end->node,
                                                 .data = letter->message.data,
                                                 .size = letter->message.size});
    }
    free(letter->message.data);
    free(letter);
}

static void post(struct end *to, struct blob message)
{
    struct letter letter = {to, message};
    agenda_add(next_arrival(to), &to->daemon->awake_ms, deliver,
               memory_copy(&letter, sizeof letter));
}

static struct end *open_end(struct daemon *daemon, uint64_t node, struct host *host)
{
    struct end *end = memory_new(struct end);
    *end = (struct end){.daemon = daemon, .node = node, .host = host, .open = true};
    list_append(&network.ends, &end->in_all);
    list_append(&daemon->ends, &end->in_daemon);
    return end;
}

struct daemon *links_reach(const struct daemon *caller, uint64_t node, const char *address)
{
    const struct host *host = host_with_address(address);
    struct daemon *daemon = host ? host->daemon : NULL;
    bool reached = daemon && daemon->disk->node == node && !daemon->winding_down &&
                   clear_both_ways(caller->host, host) == now_ms();
    return reached ? daemon : NULL;
}

static void connect_line(void *subject)
{
    struct end *end = subject;
    if (!end->open)
        return;
    struct daemon *called =
        end->host ? links_reach(end->daemon, end->node, end->host->address) : NULL;
    if (!called) {
        lose(end);
        return;
    }
    end->other = open_end(called, end->daemon->disk->node, end->daemon->host);
    end->other->other = end;
    for (size_t i = 0; i < end->unsent_count; i++)
        post(end->other, end->unsent[i]);
    end->unsent_count = 0;
}

/* A call waits for a network that is cut, and for a machine that is off, up to the time-out. */
static struct end *call(struct daemon *daemon, uint64_t node, struct host *host)
{
    struct end *end = open_end(daemon, node, host);
    int64_t timeout_ms = now_ms() + plan.failure_timeout_ms;
    int64_t at_ms = host ? clear_both_ways(daemon->host, host) : now_ms();
    if (at_ms > timeout_ms || (host && host->is_off))
        at_ms = timeout_ms;
    agenda_add(at_ms + latency(), &daemon->awake_ms, connect_line, end);
    return end;
}

static struct end *first_end(struct daemon *daemon, uint64_t node)
{
    list_each (struct end, end, &daemon->ends, in_daemon)
        if (end->node == node)
            return end;
    return NULL;
}

void links_send(struct daemon *daemon, uint64_t node, const char *address, struct blob message)
{
    network.traffic.messages++;
    network.traffic.bytes += message.size;
    struct end *end = first_end(daemon, node);
    if (!end)
        end = call(daemon, node, host_with_address(address));
    if (end->other)
        post(end->other, message);
    else
        array_append(end->unsent, end->unsent_count, message);
}

void links_block(const struct host *from, const struct host *to, int64_t until_ms)
{
    int64_t *blocked_ms = &network.blocked_until_ms[from->index][to->index];
    *blocked_ms = later_of(*blocked_ms, until_ms);
    if (!to->daemon || until_ms - now_ms() < plan.failure_timeout_ms)
        return;
    list_each (struct end, end, &to->daemon->ends, in_daemon)
        if (end->host == from && end->other)
            lose_at(end, INT64_MAX);
}

bool links_reset_any(struct daemon *daemon)
{
    size_t count = list_length(&daemon->ends);
    size_t chosen = count ? chance_below(count) : 0;
    list_each (struct end, end, &daemon->ends, in_daemon)
        if (chosen-- == 0)
            lose_at(end, now_ms());
    return count > 0;
}
