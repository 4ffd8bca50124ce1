#include "daemon/archive/s3/profile.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/error.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/base/memory.h"
#include "daemon/io/ini.h"

static const struct {
    const char *key, *variables[2];
} fields[PROFILE_FIELD_COUNT] = {
    [PROFILE_REGION] = {"region", {"AWS_REGION", "AWS_DEFAULT_REGION"}},
    [PROFILE_ENDPOINT] = {"endpoint_url", {"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}},
    [PROFILE_CA_FILE] = {"ca_bundle", {"AWS_CA_BUNDLE"}},
    [PROFILE_KEY_ID] = {"aws_access_key_id", {"AWS_ACCESS_KEY_ID"}},
    [PROFILE_SECRET] = {"aws_secret_access_key", {"AWS_SECRET_ACCESS_KEY"}},
    [PROFILE_SESSION_TOKEN] = {"aws_session_token", {"AWS_SESSION_TOKEN"}},
    [PROFILE_TOKEN_FILE] = {"web_identity_token_file", {"AWS_WEB_IDENTITY_TOKEN_FILE"}},
    [PROFILE_ROLE] = {"role_arn", {"AWS_ROLE_ARN"}},
};

struct search {
    const char *name;
    bool is_found;
    struct profile found;
};

const char *profile_variable(const char *name)
{
    const char *value = name ? getenv(name) : NULL;
    return value && *value ? value : NULL;
}

void profile_clear(struct profile *profile)
{
    for (size_t i = 0; i < PROFILE_FIELD_COUNT; i++)
        free(profile->values[i]);
    *profile = (struct profile){0};
}

/* Without the spaces and the CR that a file of variables may leave. */
static char *trimmed(const char *text)
{
    text += strspn(text, " \t");
    size_t length = strlen(text);
    while (length > 0 && strchr(" \t\r\n", text[length - 1]))
        length--;
    return length ? memory_require(strndup(text, length)) : NULL;
}

/* Fills the gaps in `profile`, and clears `later`. */
static void merge(struct profile *profile, struct profile *later)
{
    bool has_keys = profile->values[PROFILE_KEY_ID] || profile->values[PROFILE_TOKEN_FILE];
    bool has_later_keys = later->values[PROFILE_KEY_ID] || later->values[PROFILE_TOKEN_FILE];
    for (size_t i = 0; i < PROFILE_FIELD_COUNT; i++) {
        if (i < PROFILE_KEY_ID ? !profile->values[i] : !has_keys && has_later_keys) {
            free(profile->values[i]);
            profile->values[i] = later->values[i];
            later->values[i] = NULL;
        }
    }
    profile_clear(later);
}

static bool on_entry(void *context, int line, const char *section, const char *key,
                     const char *value, struct error *error)
{
    (void)line;
    (void)error;
    struct search *search = context;
    const char *rest = text_after("profile ", section);
    scoped_memory char *name = trimmed(rest ? rest : section);
    if (!name || strcmp(name, search->name) != 0)
        return true;
    search->is_found = true;
    for (size_t i = 0; i < PROFILE_FIELD_COUNT; i++) {
        if (strcasecmp(key, fields[i].key) == 0) {
            free(search->found.values[i]);
            search->found.values[i] = trimmed(value);
        }
    }
    return true;
}

static bool merge_file(struct profile *profile, struct search *search, const char *variable,
                       const char *name, struct error *error)
{
    const char *given = profile_variable(variable);
    const char *home = profile_variable("HOME");
    if (!given && !home)
        return true;
    scoped_memory char *path =
        given ? memory_copy_text(given) : memory_format("%s/.aws/%s", home, name);
    /* A service's sandbox may hide the home. */
    if (access(path, F_OK) < 0 && (errno == ENOENT || !given))
        return true;
    bool read = ini_read(path, on_entry, search, error);
    merge(profile, &search->found);
    return read;
}

bool profile_load(struct profile *profile, struct error *error)
{
    for (size_t i = 0; i < PROFILE_FIELD_COUNT; i++) {
        const char *value = profile_variable(fields[i].variables[0]);
        value = value ? value : profile_variable(fields[i].variables[1]);
        profile->values[i] = value ? trimmed(value) : NULL;
    }
    const char *named = profile_variable("AWS_PROFILE");
    struct search search = {named ? named : "default"};
    return merge_file(profile, &search, "AWS_SHARED_CREDENTIALS_FILE", "credentials", error) &&
           merge_file(profile, &search, "AWS_CONFIG_FILE", "config", error) &&
           (!named || search.is_found ||
            fail(error, ERROR_INVALID,
                 "AWS_PROFILE is \"%s\", and neither the shared credentials file nor the config "
                 "file has that profile",
                 named));
}
