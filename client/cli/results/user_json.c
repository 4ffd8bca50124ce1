#include "client/cli/results/user_json.h"

#include <limits.h>
#include <pwd.h>

#include "client/cli/json/field.h"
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
