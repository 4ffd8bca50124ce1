#include "daemon/core/node/order.h"

#include "daemon/core/cluster/archive_watch.h"
#include "daemon/core/cluster/roster.h"
#include "daemon/core/copies.h"
#include "daemon/core/node/final_states.h"
#include "daemon/core/node/hold.h"
#include "daemon/core/node/shelf.h"

enum {
    /* Leaves room for the mark of a job that is full. */
    INVENTORY_PAGE_BYTES = LIMIT_PEER_FRAME_BYTES / 4
};

struct order {
    struct list in_core;
    struct asker asker;
    Pb__Order__Kind kind;
    struct hold *hold;
    struct numbers parts; /* to keep */
    struct removal {
        struct job job;
        struct checkpoint_ref ref;
    } * removals; /* that were under way when its stocktaking began */
    size_t removal_count;
    bool is_stocktaking, moved;
    unsigned tries; /* to fetch them */
    size_t pending;
    struct error error;
};

static void count_down(struct core *core, struct order *order, const struct error *error)
{
    if (error->code && !order->error.code)
        error_set(&order->error, error->code, "on node %s, %s", core->settings.node_name,
                  error->text);
    if (--order->pending > 0)
        return;
    errand_finish(core, order->asker, &order->error);
    if (order->hold)
        hold_unref(core, order->hold);
    list_remove(&order->in_core);
    numbers_clear(&order->parts);
    free(order->removals);
    free(order);
}

static void fetch_parts(struct core *core, void *owner, const struct error *patrol_error);

/* The record of a save that is under way has no size yet, and then all final states have to go. */
static void make_room(struct core *core, void *owner, const struct error *patrol_error)
{
    (void)patrol_error;
    struct order *order = owner;
    uint64_t bytes = order->hold->commit->bytes ? order->hold->commit->bytes : UINT64_MAX;
    final_states_give_way(core, &order->hold->job, (struct room){bytes, bytes}, fetch_parts, order);
}

/* What the last commit pruned takes room until it has gone. After that, final states give way. */
static void kept(struct core *core, void *owner, struct hold *hold, const struct error *error)
{
    struct order *order = owner;
    if (error->code == ERROR_NO_SPACE &&
        (order->tries == 1 || (order->tries == 2 && final_states_can_give_way(core)))) {
        shelf_await(core, &hold->job, &order->moved, order->tries == 1 ? fetch_parts : make_room,
                    order);
    } else {
        count_down(core, order, error);
    }
}

static void fetch_parts(struct core *core, void *owner, const struct error *patrol_error)
{
    (void)patrol_error;
    struct order *order = owner;
    order->tries++;
    hold_verify(core, order->hold, order->parts.items, order->parts.count, NULL, kept, order);
}

static void keep_parts(struct core *core, struct order *order, const Pb__Order *given)
{
    const Pb__Holding *own = commit_holding(given->commit, core->settings.node);
    for (size_t i = 0; i < given->n_parts; i++) {
        numbers_add(&order->parts, given->parts[i]);
        /* To mend a copy takes no lasting room. */
        order->hold->bounded |= !holding_has(own, given->parts[i]);
    }
    hold_reprieve(core, order->hold);
    order->pending++;
    fetch_parts(core, order, NULL);
}

static void part_read(struct core *core, struct task *task)
{
    struct order *order = task->owner;
    if (task->error.code == ERROR_LOST && !task->in_archive)
        hold_mend(core, &task->job, order->hold->commit, &task->part.number, 1);
    count_down(core, order, &task->error);
}

static void read_parts(struct core *core, struct order *order, const Pb__Order *given)
{
    for (size_t i = 0; i < given->n_parts; i++) {
        enum task_kind kind =
            given->kind == PB__ORDER__KIND__ARCHIVE ? TASK_ARCHIVE_PART : TASK_VERIFY_PART;
        struct task *task = emit_task(core, kind, &order->hold->job, part_read, order);
        task->in_archive = given->kind == PB__ORDER__KIND__VERIFY_ARCHIVED;
        task->archive = archive_watch_id(core);
        task->part.commit = order->hold->commit;
        task->part.number = given->parts[i];
        order->pending++;
    }
}

/* For an earlier keeper, perhaps. Two copies from one node would share a draft. */
static bool is_archiving(const struct core *core, const struct job *job,
                         const Pb__CommitRecord *commit)
{
    list_each (struct task, task, &core->tasks, link)
        if (task->kind == TASK_ARCHIVE_PART && job_equal(&task->job, job) &&
            task->part.commit->checkpoint->id == commit->checkpoint->id)
            return true;
    return false;
}

static bool can_serve(const struct core *core, const struct job *job, const Pb__Order *given,
                      struct error *error)
{
    if (core->stopping)
        return fail(error, ERROR_UNAVAILABLE, "epochd is stopping");
    if (given->kind >= PB__ORDER__KIND__ARCHIVE && !core->settings.has_archive)
        return fail(error, ERROR_UNAVAILABLE, "epochd has no --archive");
    if (given->kind == PB__ORDER__KIND__ARCHIVE && is_archiving(core, job, given->commit))
        return fail(error, ERROR_UNAVAILABLE, "an earlier copy to the archive has not ended");
    if (given->kind == PB__ORDER__KIND__KEEP &&
        roster_mode(core, core->settings.node) == PB__NODE_MODE__DRAINING)
        return fail(error, ERROR_UNAVAILABLE, "epochd is draining");
    return true;
}

static struct order *new_order(struct core *core, struct asker asker)
{
    struct order *order = memory_new(struct order);
    *order = (struct order){.asker = asker, .pending = 1};
    list_append(&core->orders, &order->in_core);
    return order;
}

/* In pages that fit a frame. Each has the mark, without which its stocks could be another job's. */
static void report_inventory(struct core *core, struct asker asker, const Pb__Inventory *whole)
{
    size_t next = 0;
    do {
        Pb__Inventory page = *whole;
        page.stocks = whole->n_stocks ? &whole->stocks[next] : NULL;
        page.n_stocks = 0;
        for (size_t bytes = 0; next < whole->n_stocks && bytes < INVENTORY_PAGE_BYTES;
             page.n_stocks++)
            bytes += protobuf_c_message_get_packed_size(&whole->stocks[next++]->base);
        errand_report(core, asker, &(Pb__Report)MESSAGE(report, .more = true, .inventory = &page));
    } while (next < whole->n_stocks);
}

static void strike_off(Pb__Inventory *inventory, const struct removal *removal)
{
    size_t kept = 0;
    for (size_t i = 0; i < inventory->n_stocks; i++) {
        Pb__Stock *stock = inventory->stocks[i];
        if (checkpoint_ref_equal(checkpoint_ref_of(stock->commit->checkpoint), removal->ref))
            message_free(stock);
        else
            inventory->stocks[kept++] = stock;
    }
    inventory->n_stocks = kept;
}

static void stock_taken(struct core *core, struct task *task)
{
    struct order *order = task->owner;
    for (size_t i = 0; i < task->stock.count; i++) {
        Pb__Inventory *inventory = task->stock.items[i];
        struct job job;
        job_init(&job, inventory->uid, inventory->job);
        for (size_t j = 0; j < order->removal_count; j++)
            if (job_equal(&order->removals[j].job, &job))
                strike_off(inventory, &order->removals[j]);
        report_inventory(core, order->asker, inventory);
    }
    count_down(core, order, &task->error);
}

/*
 * A rebuild lists what is found, so that must stay, even if it was here only for a reader. What is
 * being removed already must not be found.
 */
void order_take_stock(struct core *core, struct asker asker, bool of_archive)
{
    struct order *order = new_order(core, asker);
    order->is_stocktaking = true;
    list_each (struct hold, hold, &core->holds, in_core)
        hold->doomed = false;
    list_each (struct task, task, &core->tasks, link)
        if (task->kind == TASK_REMOVE_CHECKPOINT && !task->in_archive && !of_archive)
            array_append(order->removals, order->removal_count,
                         ((struct removal){task->job, task->ref}));
    emit_task(core, TASK_TAKE_STOCK, NULL, stock_taken, order)->in_archive = of_archive;
}

bool orders_are_taking_stock(const struct core *core)
{
    list_each (struct order, order, &core->orders, in_core)
        if (order->is_stocktaking)
            return true;
    return false;
}

void order_receive(struct core *core, struct asker asker, const struct job *job,
                   const Pb__Order *given)
{
    struct order *order = new_order(core, asker);
    order->kind = given->kind;
    order->hold = hold_new(core, job, given->commit);

    struct error error = {0};
    bool accepted = can_serve(core, job, given, &error);
    if (accepted && given->kind == PB__ORDER__KIND__KEEP)
        keep_parts(core, order, given);
    else if (accepted)
        read_parts(core, order, given);
    count_down(core, order, &error);
}

/* Work that is queued behind other work is not stuck. Nor is a stuck archive worth a second try. */
void orders_tick(struct core *core)
{
    list_each (struct order, order, &core->orders, in_core)
        if (core->disk_moved || order->kind == PB__ORDER__KIND__ARCHIVE)
            errand_report(core, order->asker, &(Pb__Report)MESSAGE(report, .more = true));
}
