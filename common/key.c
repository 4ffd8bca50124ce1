#include "common/key.h"

#include <fcntl.h>
#include <inttypes.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "common/io.h"
#include "common/scope.h"
#include "common/text.h"

#define FORMAT_PREFIX "epochd-key-"
#define FORMAT FORMAT_PREFIX "1"
#define CLUSTER "cluster"
#define UID_PREFIX "uid:"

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
    return identity;
}

static bool read_identity(const char *identity, struct key *key)
{
    const char *digits = text_after(UID_PREFIX, identity);
    uint64_t uid = 0;
    bool for_user = digits && text_to_number(digits, UINT32_MAX, &uid);
    *key = (struct key){.for_cluster = !for_user, .uid = (uint32_t)uid};
    return strcmp(identity, key_identity(key).text) == 0;
}

bool key_derive(const struct key *cluster, const char *identity, struct key *key)
{
    if (!cluster->for_cluster || !read_identity(identity, key))
        return false;
    if (key->for_cluster) {
        *key = *cluster;
        return true;
    }
    return HMAC(EVP_sha256(), cluster->secret, KEY_SECRET_BYTES, (const uint8_t *)identity,
                strlen(identity), key->secret, NULL) != NULL;
}

static bool parse(const char *line, const char *path, struct key *key, struct error *error)
{
    char format[32] = "";
    char identity[32];
    char digits[128];
    char more;
    size_t size = 0;
    int words = sscanf(text_skip_bom(line), "%31s %31s %127s %c", format, identity, digits, &more);
    if (text_after(FORMAT_PREFIX, format) && strcmp(format, FORMAT) != 0)
        return fail(error, ERROR_INVALID, "the key in %s has a newer format; upgrade epochd", path);
    if (words != 3 || strcmp(format, FORMAT) != 0 || !read_identity(identity, key) ||
        !OPENSSL_hexstr2buf_ex(key->secret, KEY_SECRET_BYTES, &size, digits, '\0') ||
        size != KEY_SECRET_BYTES)
        return fail(error, ERROR_INVALID, "%s is not a key file; make one with `epochctl keygen`",
                    path);
    return true;
}

bool key_read(const char *path, struct key *key, struct error *error)
{
    char line[256] = "";
    struct stat status;
    scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0 || read(fd, line, sizeof line - 1) < 0)
        return fail_errno(error, "cannot read the key file %s", path);
    if (status.st_mode & (S_IRWXG | S_IRWXO))
        return fail(error, ERROR_DENIED, "others can get at the key file; run `chmod 600 %s`",
                    path);
    return parse(line, path, key, error);
}

bool key_write(const char *path, const struct key *key, struct error *error)
{
    char line[256];
    text_format(line, sizeof line, FORMAT " %s ", key_identity(key).text);
    for (size_t i = 0; i < KEY_SECRET_BYTES; i++)
        text_append(line, sizeof line, "%02x", key->secret[i]);
    text_append(line, sizeof line, "\n");

    scoped_fd fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0 && io_write_all(fd, line, strlen(line)) && fsync(fd) == 0)
        return true;
    error_set_system(error, errno, "cannot write the key file %s", path);
    if (fd >= 0)
        unlink(path);
    return false;
}
