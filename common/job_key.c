#include "common/job_key.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "common/text.h"

#define KEY_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

enum {
    HINT_BYTES = 32,
    HASH_DIGITS = 2 * sizeof(XXH128_hash_t),
};

void job_key_make(const char *name, char key[JOB_KEY_SIZE])
{
    memset(key, 0, JOB_KEY_SIZE);
    /* By bytes, even within a character: stored directories have these names. */
    memcpy(key, name, strnlen(name, HINT_BYTES));
    for (char *at = key; *at; at++)
        if (!strchr(KEY_CHARACTERS, *at))
            *at = '_';
    XXH128_hash_t hash = XXH3_128bits(name, strlen(name));
    text_append(key, JOB_KEY_SIZE, "-%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
}

bool job_key_is_valid(const char *key)
{
    const char *dash = strrchr(key, '-');
    return dash && dash - key <= HINT_BYTES && strlen(dash + 1) == HASH_DIGITS &&
           key[strspn(key, KEY_CHARACTERS)] == '\0';
}
