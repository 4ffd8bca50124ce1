#include "client/cli/commands/keygen.h"

#include <stdio.h>
#include <stdlib.h>

#include "client/cli/json/field.h"

static bool derive_key(const struct invocation *invocation, struct key *key, struct error *error)
{
    const char *path = invocation->connection.key_file ? invocation->connection.key_file
                                                       : getenv("EPOCHD_KEY_FILE");
    struct keyring ring;
    if (!path)
        return fail(error, ERROR_INVALID,
                    "a user's key is made from the cluster's; give --key-file");
    if (!keyring_read(path, &ring, error))
        return false;
    uint32_t uid = invocation->selection.uid;
    struct key user = {.uid = uid,
                       .generation = ring.keys[0].generation,
                       .serial = keyring_count_revoked(&ring, uid)};
    return key_derive(&ring.keys[0], key_identity(&user).text, key) ||
           fail(error, ERROR_INVALID, "%s is not the cluster's key", path);
}

static json_t *run(struct invocation *invocation, struct error *error)
{
    struct key key;
    if (!(invocation->selection.has_uid ? derive_key(invocation, &key, error)
                                        : key_generate(&key, error)) ||
        !key_write(invocation->subject, &key, error))
        return NULL;
    return json_pack("{s:s, s:s}", "file", invocation->subject, "identity",
                     key_identity(&key).text);
}

static void print(const json_t *key)
{
    printf("Wrote the %s key to %s.\n", text_of(key, "identity"), text_of(key, "file"));
}

const struct command keygen_command = {
    .name = "keygen",
    .usage = "FILE",
    .summary = "write a cluster key, or with --user that user's",
    .details =
        "A user's key is made from the cluster's, which --key-file names. FILE must not exist yet.",
    .options = {OPTION_USER},
    .subject = SUBJECT_FILE,
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run,
    .print = print,
};
