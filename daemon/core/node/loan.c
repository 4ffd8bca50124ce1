#include "daemon/core/node/loan.h"

#include "daemon/core/cluster/roster.h"

struct loan {
    struct list in_core;
    uint64_t borrower, id;
    struct hold *hold;
};

size_t loans_ask(struct core *core, struct hold *hold, const struct errand_owner *owner)
{
    hold->loan = core_new_id(core);
    Pb__Loan loan = MESSAGE(loan, .id = hold->loan, .checkpoint = hold->commit->checkpoint);
    for (size_t i = 0; i < hold->commit->n_holdings; i++) {
        uint64_t node = hold->commit->holdings[i]->node;
        if (node == core->settings.node || roster_is_down(core, node))
            continue;
        array_append(hold->lenders.items, hold->lenders.count, node);
        errand_send(core, node, &hold->job, PEER(LOAN, loan, &loan), owner);
    }
    return hold->lenders.count;
}

void loans_repay(struct core *core, struct hold *hold)
{
    for (size_t i = 0; i < hold->lenders.count; i++) {
        /* A lost link has ended the loan. A node that was forgotten may still have its link. */
        const struct peer *lender = roster_find(core, hold->lenders.items[i]);
        if (!lender || !lender->down)
            emit_to_peer(core, hold->lenders.items[i], &hold->job, 0,
                         PEER(REPAYMENT, repayment, hold->loan));
    }
    nodes_clear(&hold->lenders);
}

void loan_grant(struct core *core, struct asker asker, const struct job *job, const Pb__Loan *given)
{
    Pb__CommitRecord commit = MESSAGE(commit_record, .checkpoint = given->checkpoint, .reason = "");
    struct loan *loan = memory_new(struct loan);
    *loan = (struct loan){
        .borrower = asker.node, .id = given->id, .hold = hold_new(core, job, &commit)};
    list_append(&core->loans, &loan->in_core);
    errand_finish(core, asker, NULL);
}

static void end(struct core *core, struct loan *loan)
{
    list_remove(&loan->in_core);
    hold_unref(core, loan->hold);
    free(loan);
}

void loan_end(struct core *core, uint64_t borrower, uint64_t id)
{
    list_each (struct loan, loan, &core->loans, in_core)
        if (loan->borrower == borrower && loan->id == id)
            end(core, loan);
}

void loans_lose_node(struct core *core, uint64_t borrower)
{
    list_each (struct loan, loan, &core->loans, in_core)
        if (loan->borrower == borrower)
            end(core, loan);
}

void loans_free(struct core *core)
{
    list_each (struct loan, loan, &core->loans, in_core) {
        loan->hold->doomed = false;
        end(core, loan);
    }
}
