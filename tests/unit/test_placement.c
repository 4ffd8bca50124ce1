#include "common/scope.h"
#include "daemon/base/nodes.h"
#include "daemon/core/cluster/placement.h"
#include "daemon/core/coordinator/broadcast.h"
#include "daemon/core/core.h"
#include "daemon/model/membership.h"
#include "tests/unit/unit.h"

enum {
    MOST_NODES = 64
};

/* Node N + 1 is in the domain that the Nth letter names, or in none for a dot. */
static struct core *core_with_membership(const char *domains)
{
    struct core *core = core_new(&(struct core_settings){.node_name = "", .address = ""});
    struct query *query = membership_query();
    for (size_t i = 0; domains[i]; i++) {
        scoped_memory char *name = memory_format("n%02zu", i);
        Pb__NodeRecord record = MESSAGE(
            node_record, .format = RECORD_FORMAT, .node = i + 1, .name = name, .address = "",
            .domain = (char[]){(char)(domains[i] == '.' ? 0 : domains[i]), 0},
            .rebuild_reason = "");
        query_add_row(
            query, (struct row){memory_format("cluster/nodes/%zu", i + 1), message_seal(&record)});
    }
    ck_assert(membership_load(core->membership, query, &(struct error){0}));
    query_free(query);
    return core;
}

static const struct {
    const char *domains;
    size_t parts_per_node, copies;
} clusters[] = {
    {"...", 1, 2},    {".....", 3, 2},  {".....", 8, 3},     {"aabb", 1, 2},
    {"aaabbb", 4, 2}, {"aabbcc", 2, 2}, {"aaabbbccc", 5, 3},
};

TEST_EACH(copies_go_evenly_to_other_nodes_and_domains, COUNT_OF(clusters))
{
    const char *domains = clusters[_i].domains;
    struct core *core = core_with_membership(domains);
    size_t received[MOST_NODES] = {0};
    for (uint64_t origin = 1; origin <= strlen(domains); origin++) {
        for (size_t turn = 0; turn < clusters[_i].parts_per_node; turn++) {
            SCOPED(nodes_clear) struct nodes holders = {0};
            nodes_add(&holders, origin);
            while (holders.count < clusters[_i].copies) {
                uint64_t node = placement_choose(core, origin, turn, &holders, &(struct nodes){0});
                ck_assert(node && !nodes_contain(&holders, node));
                for (size_t i = 0; i < holders.count && domains[0] != '.'; i++)
                    ck_assert_int_ne(domains[node - 1], domains[holders.items[i] - 1]);
                nodes_add(&holders, node);
                received[node - 1]++;
            }
        }
    }
    for (size_t i = 0; domains[i]; i++)
        ck_assert_uint_eq(received[i], clusters[_i].parts_per_node * (clusters[_i].copies - 1));
    core_free(core);
}

static uint64_t choose_for(const struct core *core, const char *name, size_t index, uint64_t bytes)
{
    struct job job;
    job_init(&job, 0, name);
    return placement_choose(core, 1, placement_turn(&job, index, bytes),
                            &(struct nodes){(uint64_t[]){1}, 1}, &(struct nodes){0});
}

TEST(a_part_goes_to_the_same_node_when_a_distant_one_is_down)
{
    struct core *core = core_with_membership("........................................");
    uint64_t chosen = choose_for(core, "job", 3, UINT32_MAX);
    size_t own_place = membership_find(core->membership, 1)->place_on_ring;
    core->membership->ring[(own_place + 30) % core->membership->count]->down = true;
    ck_assert_uint_eq(choose_for(core, "job", 3, UINT32_MAX), chosen);
    core_free(core);
}

TEST(small_parts_are_dealt_to_fewer_nodes)
{
    struct core *core = core_with_membership("....");
    ck_assert_uint_ne(choose_for(core, "job", 0, UINT32_MAX),
                      choose_for(core, "job", 2, UINT32_MAX));
    ck_assert_uint_eq(choose_for(core, "job", 0, 4096), choose_for(core, "job", 2, 4096));
    core_free(core);
}

TEST(a_second_copy_in_the_same_domain_is_better_than_none)
{
    struct core *core = core_with_membership("aab");
    struct nodes holders = {(uint64_t[]){1}, 1};
    membership_find(core->membership, 3)->down = true;
    ck_assert_uint_eq(placement_choose(core, 1, 0, &holders, &(struct nodes){0}), 2);
    ck_assert_uint_eq(placement_choose(core, 1, 0, &holders, &(struct nodes){(uint64_t[]){2}, 1}),
                      0);
    core_free(core);
}

TEST(the_chiefs_part_reaches_all_with_two_sends_from_each)
{
    struct core *core = core_with_membership("");
    struct member storage[MOST_NODES];
    struct member *members[MOST_NODES];
    for (size_t i = 0; i < MOST_NODES; i++) {
        storage[i] = (struct member){.index = i, .node = i + 1};
        members[i] = &storage[i];
    }
    Pb__Holding holding = MESSAGE(holding, .node = 7, .n_parts = 1, .parts = &(uint32_t){0});
    Pb__CommitRecord commit =
        MESSAGE(commit_record, .n_holdings = 1, .holdings = &(Pb__Holding *){&holding});
    SCOPED(broadcast_clear) struct broadcast broadcast = {0};
    broadcast_begin(&broadcast, core,
                    &(struct attempt){.members = members, .member_count = MOST_NODES}, &commit);

    size_t sends[MOST_NODES + 1] = {0};
    SCOPED(nodes_clear) struct nodes served = {0};
    for (int round = 0; round < 6; round++) {
        size_t member;
        uint64_t source;
        while (broadcast_next(&broadcast, &member, &source)) {
            ck_assert_uint_le(++sends[source], 2);
            nodes_add(&served, members[member]->node);
        }
        for (size_t i = 0; i < served.count; i++)
            broadcast_add_source(&broadcast, served.items[i]);
    }
    ck_assert_uint_eq(served.count, MOST_NODES);
    core_free(core);
}
