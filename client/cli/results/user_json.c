#include "client/cli/results/user_json.h"

#include <limits.h>
#include <pwd.h>

#include "client/cli/json/field.h"
#include "common/scope.h"
#include "common/text.h"

/* Rows come by user, and a look-up may go over the network. */
void user_json_set_owner(json_t *object, uint32_t uid)
{
    static int64_t last_uid = -1;
    static char name[LOGIN_NAME_MAX];
    if (uid != last_uid) {
        const struct passwd *user = getpwuid(uid);
        text_copy(name, sizeof name, user ? user->pw_name : "");
        text_clean(name);
        last_uid = uid;
    }
    field_set_number(object, "uid", uid);
    field_set_text(object, "user", name);
}

json_t *user_json_from_usage(const pb_UsageRow *row)
{
    json_t *result = json_object();
    if (row->has_job)
        field_set_text(result, "name", row->job);
    else
        user_json_set_owner(result, row->uid);
    field_set_number(result, "disk_bytes", row->disk_bytes);
    field_set_number(result, "unsaved_bytes", row->unsaved_bytes);
    field_set_number(result, "snapshot_bytes", row->snapshot_bytes);
    if (row->has_job)
        return result;
    field_set_number(result, "connections", row->connections);
    FIELD_SET_OPTIONAL(result, "disk_quota_bytes", row, disk_quota_bytes);
    FIELD_SET_OPTIONAL(result, "snapshot_quota_bytes", row, snapshot_quota_bytes);
    FIELD_SET_OPTIONAL(result, "connection_quota", row, connection_quota);
    json_object_set_new(result, "jobs", json_array());
    return result;
}

/* `known` has the rows of `sums` by name. Returns the row that was added to. */
static json_t *add_to(json_t *sums, json_t *known, const char *name, const json_t *row)
{
    static const char *const counts[] = {"disk_bytes", "unsaved_bytes", "snapshot_bytes",
                                         "connections"};
    json_t *sum = json_object_get(known, name);
    if (!sum) {
        json_object_set_new(known, name, sum = json_copy((json_t *)row));
        json_array_append(sums, sum);
        json_object_update_existing_new(sum, json_pack("{s:n, s:n, s:n, s:[]}", "disk_quota_bytes",
                                                       "snapshot_quota_bytes", "connection_quota",
                                                       "jobs"));
    }
    for (size_t i = 0; i < COUNT_OF(counts) && has_value(sum, "nodes"); i++)
        if (has_value(row, counts[i]))
            field_set_number(sum, counts[i],
                             (uint64_t)(number_of(sum, counts[i]) + number_of(row, counts[i])));
    field_set_number(sum, "nodes",
                     (uint64_t)number_of(sum, "nodes") + (number_of(row, "disk_bytes") > 0));
    return sum;
}

json_t *user_json_add_up(const json_t *users)
{
    json_t *sums = json_array();
    json_auto_t *known = json_object();
    for (size_t i = 0; i < json_array_size(users); i++) {
        const json_t *user = json_array_get(users, i);
        const json_t *jobs = json_object_get(user, "jobs");
        char name[LIMIT_JOB_NAME_BYTES + sizeof "4294967295/"];
        text_format(name, sizeof name, "%lld", number_of(user, "uid"));
        json_t *sum = add_to(sums, known, name, user);
        for (size_t j = 0; j < json_array_size(jobs); j++) {
            const json_t *job = json_array_get(jobs, j);
            text_format(name, sizeof name, "%lld/%s", number_of(user, "uid"), text_of(job, "name"));
            add_to(json_object_get(sum, "jobs"), known, name, job);
        }
    }
    return sums;
}
