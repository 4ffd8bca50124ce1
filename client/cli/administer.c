/* The commands that are about the cluster, and not about one job. */
#include <stdlib.h>

#include "client/cli/command_table.h"
#include "client/cli/json/rows.h"
#include "common/text.h"

json_t *command_drain(struct invocation *invocation, struct error *error)
{
    static const char *const outcomes[] = {[pb_NodeMode_ACTIVE] = "active",
                                           [pb_NodeMode_DRAINING] = "drained",
                                           [pb_NodeMode_GONE] = "forgotten"};
    if (invocation->mode == pb_NodeMode_GONE &&
        !invocation_confirm(invocation, error, "Take all that node %s held for lost?",
                            invocation->subject))
        return NULL;
    pb_Drain *request = &channel_request(invocation->channel, pb_Request_drain_tag)->drain;
    SET_TEXT(request->node, invocation->subject);
    request->mode = invocation->mode;
    if (!channel_call(invocation->channel, pb_Reply_done_tag, error))
        return NULL;
    return json_pack("{s:s, s:s}", "node", invocation->subject, "state",
                     outcomes[invocation->mode]);
}

json_t *command_rebuild(struct invocation *invocation, struct error *error)
{
    if (invocation->new_archive
            ? !invocation_confirm(
                  invocation, error,
                  "Rebuild the catalog, and take all that only the old archive holds for lost?")
            : !invocation_confirm(invocation, error,
                                  "Rebuild the catalog? That ends the running launch of each job "
                                  "that it rewrites."))
        return NULL;
    json_t *jobs = invocation_ask(invocation,
                                  invocation->new_archive ? pb_Request_rebuild_with_new_archive_tag
                                                          : pb_Request_rebuild_tag,
                                  error);
    rows_sort(jobs, rows_compare_names);
    return jobs;
}

static bool derive_key(const struct invocation *invocation, struct key *key, struct error *error)
{
    const char *path = invocation->connection.key_file ? invocation->connection.key_file
                                                       : getenv("EPOCHD_KEY_FILE");
    struct key cluster;
    if (!path)
        return fail(error, ERROR_INVALID,
                    "a user's key is made from the cluster's; give --key-file");
    return key_read(path, &cluster, error) &&
           (key_derive(&cluster, key_identity(&(struct key){.uid = invocation->selection.uid}).text,
                       key) ||
            fail(error, ERROR_INVALID, "%s is not the cluster's key", path));
}

json_t *command_keygen(struct invocation *invocation, struct error *error)
{
    struct key key;
    if (!(invocation->selection.has_uid ? derive_key(invocation, &key, error)
                                        : key_generate(&key, error)) ||
        !key_write(invocation->subject, &key, error))
        return NULL;
    return json_pack("{s:s, s:s}", "file", invocation->subject, "identity",
                     key_identity(&key).text);
}
