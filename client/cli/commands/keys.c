#include "client/cli/commands/keys.h"

#include <stdio.h>
#include <sys/param.h>

#include "client/cli/json/field.h"
#include "client/cli/results/user_json.h"
#include "client/cli/views/format.h"

static bool add_key(struct keyring *ring, struct error *error)
{
    if (ring->count > 1)
        return fail(error, ERROR_INVALID,
                    "a change is under way; end it with --switch and --retire first");
    if (!key_generate(&ring->keys[1], error))
        return false;
    ring->keys[ring->count++].generation = ring->keys[0].generation + 1;
    return true;
}

static bool switch_keys(struct keyring *ring, struct error *error)
{
    if (ring->count < 2 || ring->keys[1].generation < ring->keys[0].generation)
        return fail(error, ERROR_INVALID, "it has no newer key to switch to; %s",
                    ring->count < 2 ? "begin with --add" : "go on with --retire");
    struct key older = ring->keys[0];
    ring->keys[0] = ring->keys[1];
    ring->keys[1] = older;
    return true;
}

static bool retire_key(struct keyring *ring, struct error *error)
{
    if (ring->count < 2 || ring->keys[1].generation > ring->keys[0].generation)
        return fail(error, ERROR_INVALID, "it has no older key to retire; %s",
                    ring->count < 2 ? "begin with --add" : "--switch comes first");
    ring->count = 1;
    return true;
}

static bool revoke_user(struct keyring *ring, uint32_t uid, struct error *error)
{
    size_t place = 0;
    while (place < ring->revoked_count && ring->revoked[place].uid != uid)
        place++;
    if (place == LIMIT_REVOKED_USERS)
        return fail(error, ERROR_INVALID,
                    "it has revoked keys of %d users, which is the limit; change the cluster's "
                    "key, and remove those lines",
                    LIMIT_REVOKED_USERS);
    ring->revoked[place] = (struct revocation){uid, keyring_count_revoked(ring, uid) + 1};
    ring->revoked_count = MAX(ring->revoked_count, place + 1);
    return true;
}

static bool change(const struct invocation *invocation, struct keyring *ring, struct error *error)
{
    switch (invocation->key_change) {
    case KEY_ADD:
        return add_key(ring, error);
    case KEY_SWITCH:
        return switch_keys(ring, error);
    case KEY_RETIRE:
        return retire_key(ring, error);
    default:
        return revoke_user(ring, invocation->selection.uid, error);
    }
}

static json_t *describe(const struct invocation *invocation, const struct keyring *ring)
{
    json_t *result = json_pack("{s:s, s:I}", "file", invocation->subject, "key",
                               ring->keys[0].generation + (json_int_t)1);
    field_set_optional(result, "also_accepted", ring->count > 1,
                       ring->keys[1].generation + INT64_C(1));
    json_t *revoked = field_get_or_add(result, "revoked", json_array);
    for (size_t i = 0; i < ring->revoked_count; i++) {
        json_t *user = json_object();
        user_json_set_owner(user, ring->revoked[i].uid);
        field_set_number(user, "keys", ring->revoked[i].keys);
        json_array_append_new(revoked, user);
    }
    field_set_flag(result, "changed", invocation->key_change != KEY_UNCHANGED);
    field_set_text(result, "shown_as", keyring_describe(ring).text);
    return result;
}

static json_t *run(struct invocation *invocation, struct error *error)
{
    const char *path = invocation->subject;
    struct keyring ring;
    if (!keyring_read(path, &ring, error))
        return NULL;
    if (!ring.keys[0].for_cluster) {
        error_set(error, ERROR_INVALID, "%s is one user's key; give the cluster's", path);
        return NULL;
    }
    if (invocation->key_change &&
        !(change(invocation, &ring, error) && keyring_rewrite(path, &ring, error)))
        return NULL;
    return describe(invocation, &ring);
}

static void print(const json_t *keys)
{
    printf("Nodes call with key %lld", number_of(keys, "key"));
    if (has_value(keys, "also_accepted"))
        printf(", and accept key %lld too", number_of(keys, "also_accepted"));
    puts(".");
    const json_t *revoked = json_object_get(keys, "revoked");
    for (size_t i = 0; i < json_array_size(revoked); i++)
        printf("Revoked: %s of %s.\n",
               cell_of_count(number_of(json_array_get(revoked, i), "keys"), "key").text,
               format_owner(json_array_get(revoked, i)).text);
    if (is_true(keys, "changed"))
        printf("Put this file on every node, and restart their daemons one by one, until `epochctl "
               "nodes` shows \"%s\" for all.\n",
               text_of(keys, "shown_as"));
}

const struct command keys_command = {
    .name = "keys",
    .usage = "FILE",
    .summary = "change the cluster key, or revoke a user's",
    .details = "It changes the cluster's key file, or only describes it. A change of key takes "
               "--add, --switch and --retire, in that order. After each, every daemon must "
               "restart with the new file before the next.",
    .options = {OPTION_ADD, OPTION_SWITCH, OPTION_RETIRE, OPTION_REVOKE},
    .subject = SUBJECT_FILE,
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run,
    .print = print,
};
