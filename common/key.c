#include "common/key.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "common/io.h"
#include "common/scope.h"
#include "common/text.h"

#define FORMAT_PREFIX "epochd-key-"
#define FORMAT FORMAT_PREFIX "1"
#define CLUSTER "cluster"
#define REVOKED "revoked"
#define UID_PREFIX "uid:"

enum {
    LONGEST_LINE_BYTES = 256
};

bool key_generate(struct key *key, struct error *error)
{
    *key = (struct key){.for_cluster = true};
    return getentropy(key->secret, sizeof key->secret) == 0 ||
           fail_errno(error, "cannot get random bytes");
}

struct key_identity key_identity(const struct key *key)
{
    struct key_identity identity = {CLUSTER};
    if (!key->for_cluster)
        text_format(identity.text, sizeof identity.text, UID_PREFIX "%" PRIu32, key->uid);
    if (key->generation || key->serial)
        text_append(identity.text, sizeof identity.text, ".%" PRIu64,
                    key->generation + UINT64_C(1));
    if (key->serial)
        text_append(identity.text, sizeof identity.text, ".%" PRIu64, key->serial + UINT64_C(1));
    return identity;
}

/* Whatever is wrong with the text makes it differ from that of the result. */
static bool read_identity(const char *identity, struct key *key)
{
    const char *digits = text_after(UID_PREFIX, identity);
    uint64_t uid = 0;
    uint64_t generation = 1;
    uint64_t serial = 1;
    const char *rest = digits ? text_read_number(digits, &uid) : text_after(CLUSTER, identity);
    if (rest && *rest == '.')
        rest = text_read_number(rest + 1, &generation);
    if (rest && *rest == '.' && digits)
        text_read_number(rest + 1, &serial);
    *key = (struct key){.for_cluster = !digits,
                        .uid = (uint32_t)uid,
                        .generation = (uint32_t)(generation - 1),
                        .serial = (uint32_t)(serial - 1)};
    return strcmp(identity, key_identity(key).text) == 0;
}

bool key_derive(const struct key *cluster, const char *identity, struct key *key)
{
    if (!cluster->for_cluster || !read_identity(identity, key) ||
        key->generation != cluster->generation)
        return false;
    if (key->for_cluster) {
        *key = *cluster;
        return true;
    }
    return HMAC(EVP_sha256(), cluster->secret, KEY_SECRET_BYTES, (const uint8_t *)identity,
                strlen(identity), key->secret, NULL) != NULL;
}

uint32_t keyring_count_revoked(const struct keyring *ring, uint32_t uid)
{
    uint32_t count = 0;
    for (size_t i = 0; i < ring->revoked_count; i++)
        if (ring->revoked[i].uid == uid && ring->revoked[i].keys > count)
            count = ring->revoked[i].keys;
    return count;
}

bool keyring_find(const struct keyring *ring, const char *identity, struct key *key,
                  struct error *error)
{
    if (!read_identity(identity, key))
        return fail(error, ERROR_DENIED, "it names no key of epochd's");
    if (!key->for_cluster && key->serial < keyring_count_revoked(ring, key->uid))
        return fail(error, ERROR_DENIED, "its key, of uid %" PRIu32 ", was revoked", key->uid);
    for (size_t i = 0; i < ring->count; i++)
        if (key_derive(&ring->keys[i], identity, key))
            return true;
    return fail(error, ERROR_DENIED,
                "it needs cluster key %" PRIu64 ", which this node's key file %s",
                key->generation + UINT64_C(1),
                key->generation < ring->keys[0].generation ? "has retired" : "does not have yet");
}

struct keyring_text keyring_describe(const struct keyring *ring)
{
    struct keyring_text out;
    text_format(out.text, sizeof out.text, "%" PRIu64, ring->keys[0].generation + UINT64_C(1));
    if (ring->count > 1)
        text_append(out.text, sizeof out.text, ", accepts %" PRIu64,
                    ring->keys[1].generation + UINT64_C(1));
    uint64_t revoked = 0;
    for (size_t i = 0; i < ring->revoked_count; i++)
        revoked += ring->revoked[i].keys;
    if (revoked)
        text_append(out.text, sizeof out.text, ", %" PRIu64 " revoked", revoked);
    return out;
}

static bool add_revocation(struct keyring *ring, const char *identity, const char *count)
{
    struct key user;
    uint64_t keys;
    if (ring->revoked_count == LIMIT_REVOKED_USERS || !read_identity(identity, &user) ||
        user.for_cluster || !text_to_number(count, INT32_MAX, &keys))
        return false;
    ring->revoked[ring->revoked_count++] = (struct revocation){user.uid, (uint32_t)keys};
    return true;
}

static bool add_key(struct keyring *ring, const char *identity, const char *digits)
{
    struct key key;
    size_t size = 0;
    const struct key *first = &ring->keys[0];
    if (ring->count == COUNT_OF(ring->keys) || !read_identity(identity, &key) ||
        !OPENSSL_hexstr2buf_ex(key.secret, KEY_SECRET_BYTES, &size, digits, '\0') ||
        size != KEY_SECRET_BYTES ||
        (ring->count &&
         (!key.for_cluster || !first->for_cluster || key.generation == first->generation)))
        return false;
    ring->keys[ring->count++] = key;
    return true;
}

static bool refuse_file(const char *path, struct error *error)
{
    return fail(error, ERROR_INVALID, "%s is not a key file; make one with `epochctl keygen`",
                path);
}

static bool parse(const char *line, const char *path, struct keyring *ring, struct error *error)
{
    char format[32] = "";
    char words[3][128];
    char more;
    int count = sscanf(text_skip_bom(line), "%31s %127s %127s %127s %c", format, words[0], words[1],
                       words[2], &more);
    if (text_after(FORMAT_PREFIX, format) && strcmp(format, FORMAT) != 0)
        return fail(error, ERROR_INVALID, "the key in %s has a newer format; upgrade epochd", path);
    bool is_known = strcmp(format, FORMAT) == 0;
    return count <= 0 || (is_known && count == 3 && add_key(ring, words[0], words[1])) ||
           (is_known && count == 4 && strcmp(words[0], REVOKED) == 0 &&
            add_revocation(ring, words[1], words[2])) ||
           refuse_file(path, error);
}

static bool read_lines(FILE *file, const char *path, struct keyring *ring, struct error *error)
{
    struct stat status;
    if (fstat(fileno(file), &status) < 0)
        return fail_errno(error, "cannot read the key file %s", path);
    if (status.st_mode & (S_IRWXG | S_IRWXO))
        return fail(error, ERROR_DENIED, "others can get at the key file; run `chmod 600 %s`",
                    path);
    char line[LONGEST_LINE_BYTES];
    for (size_t lines = 0; fgets(line, sizeof line, file); lines++)
        if (lines > 2 * LIMIT_REVOKED_USERS ? !refuse_file(path, error)
                                            : !parse(line, path, ring, error))
            return false;
    if (ferror(file))
        return fail_errno(error, "cannot read the key file %s", path);
    return ring->count > 0 || refuse_file(path, error);
}

bool keyring_read(const char *path, struct keyring *ring, struct error *error)
{
    *ring = (struct keyring){0};
    FILE *file = fopen(path, "re");
    if (!file)
        return fail_errno(error, "cannot read the key file %s", path);
    bool is_read = read_lines(file, path, ring, error);
    fclose(file);
    return is_read;
}

bool key_read(const char *path, struct key *key, struct error *error)
{
    struct keyring ring;
    if (!keyring_read(path, &ring, error))
        return false;
    *key = ring.keys[0];
    return true;
}

static bool write_lines(int fd, const struct keyring *ring)
{
    char line[LONGEST_LINE_BYTES];
    bool is_written = true;
    for (const struct key *key = ring->keys; key < ring->keys + ring->count; key++) {
        text_format(line, sizeof line, FORMAT " %s ", key_identity(key).text);
        for (size_t i = 0; i < KEY_SECRET_BYTES; i++)
            text_append(line, sizeof line, "%02x", key->secret[i]);
        text_append(line, sizeof line, "\n");
        is_written = is_written && io_write_all(fd, line, strlen(line));
    }
    for (size_t i = 0; i < ring->revoked_count; i++) {
        text_format(line, sizeof line,
                    FORMAT " " REVOKED " " UID_PREFIX "%" PRIu32 " %" PRIu32 "\n",
                    ring->revoked[i].uid, ring->revoked[i].keys);
        is_written = is_written && io_write_all(fd, line, strlen(line));
    }
    return is_written && fsync(fd) == 0;
}

bool key_write(const char *path, const struct key *key, struct error *error)
{
    scoped_fd fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0 && write_lines(fd, &(struct keyring){.keys = {*key}, .count = 1}))
        return true;
    error_set_system(error, errno, "cannot write the key file %s", path);
    if (fd >= 0)
        unlink(path);
    return false;
}

bool keyring_rewrite(const char *path, const struct keyring *ring, struct error *error)
{
    char real[PATH_MAX];
    char draft[PATH_MAX + sizeof ".XXXXXX"];
    struct stat status;
    if (!realpath(path, real) || stat(real, &status) < 0)
        return fail_errno(error, "cannot find the key file %s", path);
    text_format(draft, sizeof draft, "%s.XXXXXX", real);
    scoped_fd fd = mkostemp(draft, O_CLOEXEC);
    if (fd >= 0 && fchown(fd, status.st_uid, (gid_t)-1) == 0 && write_lines(fd, ring) &&
        rename(draft, real) == 0)
        return true;
    error_set_system(error, errno, "cannot write the key file %s", path);
    if (fd >= 0)
        unlink(draft);
    return false;
}
