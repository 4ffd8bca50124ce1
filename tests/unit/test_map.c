#include "common/scope.h"
#include "daemon/base/map.h"
#include "daemon/base/nodes.h"
#include "tests/unit/unit.h"

TEST(a_map_keeps_the_last_value_of_each_key)
{
    struct map map = {0};
    int values[3];
    map_put(&map, "ab", 2, &values[0]);
    map_put(&map, "a", 1, &values[1]);
    map_put(&map, "ab", 2, &values[2]);
    ck_assert_ptr_eq(map_get(&map, "ab", 2), &values[2]);
    map_remove(&map, "ab", 2);
    map_remove(&map, "absent", 6);
    ck_assert_ptr_null(map_get(&map, "ab", 2));
    ck_assert_ptr_eq(map_get(&map, "ab", 1), &values[1]);
    map_remove(&map, "a", 1);
    ck_assert_ptr_null(map.entries);
}

TEST(a_set_of_nodes_keeps_its_order_at_any_size)
{
    SCOPED(nodes_clear) struct nodes nodes = {0};
    for (uint64_t node = 100; node > 0; node--) {
        ck_assert(!nodes_contain(&nodes, node));
        for (uint64_t again = node; again <= 100; again++)
            nodes_add(&nodes, again);
        ck_assert_uint_eq(nodes.count, 101 - node);
        ck_assert_uint_eq(nodes.items[nodes.count - 1], node);
    }
}
