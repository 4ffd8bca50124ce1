#include "daemon/archive/s3/credentials.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/archive/s3/http.h"
#include "daemon/archive/s3/profile.h"
#include "daemon/archive/s3/xml.h"
#include "daemon/base/memory.h"
#include "daemon/io/fs.h"
#include "daemon/model/task.h"

#define INSTANCE_ENDPOINT "http://169.254.169.254"

enum {
    /* For keys that name no expiry: another program may replace them in the file. */
    REREAD_MS = 60 * 1000,
    RETRY_MS = 10 * 1000,
    TOKEN_FILE_BYTES = 64 * 1024,
};

struct credentials {
    struct http *http;
    bool may_ask_instance;
    pthread_mutex_t mutex; /* guards the rest, and is held during a fetch */
    struct keys keys;
    int64_t renew_at_ms;
};

struct fetch {
    struct http *http;
    struct task *task;
    struct keys keys;
    int64_t renew_after_ms;
};

void keys_clear(struct keys *keys)
{
    free(keys->id);
    free(keys->secret);
    free(keys->session_token);
    *keys = (struct keys){0};
}

static struct keys make_keys(const char *id, const char *secret, const char *session_token)
{
    return (struct keys){memory_copy_text(id), memory_copy_text(secret),
                         session_token ? memory_copy_text(session_token) : NULL};
}

static bool accept_keys(struct fetch *fetch, const char *id, const char *secret,
                        const char *session_token, const char *source, struct error *error)
{
    if (!id || !secret)
        return fail(error, ERROR_INVALID, "%s has no access key id, or no secret access key",
                    source);
    /* They go into headers. */
    if (text_find_control(id) || (session_token && text_find_control(session_token)))
        return fail(error, ERROR_INVALID, "%s has a key with a control character", source);
    fetch->keys = make_keys(id, secret, session_token);
    return true;
}

/* Halfway there, by the server's own clock. */
static void note_expiry(struct fetch *fetch, const char *expiration, const struct http_reply *reply)
{
    struct tm expiry = {0};
    if (expiration && reply->date_s && strptime(expiration, "%Y-%m-%dT%H:%M:%S", &expiry))
        fetch->renew_after_ms = (timegm(&expiry) - reply->date_s) * 1000 / 2;
}

static char *sts_url(const struct profile *profile)
{
    const char *given = profile_variable("AWS_ENDPOINT_URL_STS");
    given = given ? given : profile_variable("AWS_ENDPOINT_URL");
    const char *region = profile->values[PROFILE_REGION];
    if (given)
        return memory_copy_text(given);
    return memory_format("https://sts.%s.amazonaws.com%s/", region ? region : "us-east-1",
                         region && text_after("cn-", region) ? ".cn" : "");
}

/* The caller frees it. */
static char *read_token(const char *path, struct error *error)
{
    /* Kubernetes gives a link to it. */
    scoped_memory char *resolved = realpath(path, NULL);
    scoped_fd root = open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct blob contents;
    if (!resolved || !fs_read_file(root, resolved, TOKEN_FILE_BYTES, &contents)) {
        error_set_system(error, errno, "cannot read the web identity token %s", path);
        error->code = ERROR_INVALID;
        return NULL;
    }
    scoped_memory char *text = memory_format("%.*s", (int)contents.size, (char *)contents.data);
    free(contents.data);
    text[strcspn(text, "\r\n")] = '\0';
    return http_escape(text_skip_bom(text));
}

static bool assume_role(struct fetch *fetch, const struct profile *profile, struct error *error)
{
    if (!profile->values[PROFILE_ROLE])
        return fail(error, ERROR_INVALID, "a web identity needs AWS_ROLE_ARN too");
    scoped_memory char *token = read_token(profile->values[PROFILE_TOKEN_FILE], error);
    if (!token)
        return false;
    const char *session = profile_variable("AWS_ROLE_SESSION_NAME");
    scoped_memory char *name = http_escape(session ? session : "epochd");
    scoped_memory char *role = http_escape(profile->values[PROFILE_ROLE]);
    scoped_memory char *url = sts_url(profile);
    scoped_memory char *form = memory_format("Action=AssumeRoleWithWebIdentity&Version=2011-06-15&"
                                             "RoleArn=%s&RoleSessionName=%s&WebIdentityToken=%s",
                                             role, name, token);
    SCOPED(http_free_headers) struct curl_slist *headers = NULL;
    http_add_header(&headers, "Content-Type: application/x-www-form-urlencoded");

    SCOPED(http_reply_clear) struct http_reply reply;
    http_perform(fetch->http,
                 &(struct http_request){"POST", url, headers, .body = form,
                                        .body_bytes = strlen(form), .task = fetch->task},
                 &reply);
    SCOPED(xml_clear) struct xml xml = {0};
    xml_parse(&xml, reply.body, reply.size);
    const char *code = xml_find(&xml, "Code");
    if (reply.status != HTTP_OK)
        return fail(error,
                    code && reply.status < HTTP_SERVER_ERROR ? ERROR_DENIED : ERROR_UNAVAILABLE,
                    "cannot assume the role %s: %s", profile->values[PROFILE_ROLE],
                    code           ? code
                    : reply.status ? "the token service has failed"
                                   : reply.problem);
    note_expiry(fetch, xml_find(&xml, "Expiration"), &reply);
    return accept_keys(fetch, xml_find(&xml, "AccessKeyId"), xml_find(&xml, "SecretAccessKey"),
                       xml_find(&xml, "SessionToken"), "the token service's reply", error);
}

static bool ask_instance(const struct fetch *fetch, const char *method, const char *path,
                         struct curl_slist *headers, struct http_reply *reply, struct error *error)
{
    const char *endpoint = profile_variable("AWS_EC2_METADATA_SERVICE_ENDPOINT");
    endpoint = endpoint ? endpoint : INSTANCE_ENDPOINT;
    scoped_memory char *url = memory_format("%s%slatest/%s", endpoint,
                                            endpoint[strlen(endpoint) - 1] == '/' ? "" : "/", path);
    http_reply_clear(reply);
    http_perform(
        fetch->http,
        &(struct http_request){method, url, headers, .is_local = true, .task = fetch->task}, reply);
    return reply->status == HTTP_OK ||
           fail(error, ERROR_UNAVAILABLE, "the instance's metadata service gives no keys: %s",
                reply->status ? "it may have no role" : reply->problem);
}

static bool fetch_from_instance(struct fetch *fetch, struct error *error)
{
    SCOPED(http_reply_clear) struct http_reply reply = {0};
    SCOPED(http_free_headers) struct curl_slist *lifetime = NULL;
    SCOPED(http_free_headers) struct curl_slist *session = NULL;
    http_add_header(&lifetime, "X-aws-ec2-metadata-token-ttl-seconds: 60");

    if (!ask_instance(fetch, "PUT", "api/token", lifetime, &reply, error))
        return false;
    http_add_header(&session, "X-aws-ec2-metadata-token: %.*s", (int)strcspn(reply.body, "\r\n"),
                    reply.body);
    if (!ask_instance(fetch, "GET", "meta-data/iam/security-credentials/", session, &reply, error))
        return false;
    scoped_memory char *path = memory_format("meta-data/iam/security-credentials/%.*s",
                                             (int)strcspn(reply.body, "\r\n"), reply.body);
    if (!ask_instance(fetch, "GET", path, session, &reply, error))
        return false;
    json_auto_t *found = json_loadb(reply.body, reply.size, 0, NULL);
    note_expiry(fetch, json_string_value(json_object_get(found, "Expiration")), &reply);
    return accept_keys(fetch, json_string_value(json_object_get(found, "AccessKeyId")),
                       json_string_value(json_object_get(found, "SecretAccessKey")),
                       json_string_value(json_object_get(found, "Token")),
                       "the metadata service's reply", error);
}

static bool fetch_keys(struct fetch *fetch, bool may_ask_instance, struct error *error)
{
    SCOPED(profile_clear) struct profile profile;
    if (!profile_load(&profile, error))
        return false;
    char **values = profile.values;
    if (values[PROFILE_KEY_ID])
        return accept_keys(fetch, values[PROFILE_KEY_ID], values[PROFILE_SECRET],
                           values[PROFILE_SESSION_TOKEN], "the environment or the profile", error);
    if (values[PROFILE_TOKEN_FILE])
        return assume_role(fetch, &profile, error);
    if (may_ask_instance)
        return fetch_from_instance(fetch, error);
    return fail(
        error, ERROR_INVALID,
        "there are no keys for S3; give epochd AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, a "
        "shared credentials file or a web identity, or set s3-instance-metadata");
}

struct credentials *credentials_new(struct http *http, bool may_ask_instance)
{
    struct credentials *credentials = memory_new(struct credentials);
    *credentials = (struct credentials){http, may_ask_instance, PTHREAD_MUTEX_INITIALIZER};
    return credentials;
}

void credentials_free(struct credentials *credentials)
{
    keys_clear(&credentials->keys);
    free(credentials);
}

/* If that fails, keys that were not refused stay in use. */
static bool renew(struct credentials *credentials, struct task *task, struct error *error)
{
    struct fetch fetch = {credentials->http, task, .renew_after_ms = REREAD_MS};
    bool fetched = fetch_keys(&fetch, credentials->may_ask_instance, error);
    credentials->renew_at_ms = clock_steady_ms() + (fetched ? fetch.renew_after_ms : RETRY_MS);
    if (fetched) {
        keys_clear(&credentials->keys);
        credentials->keys = fetch.keys;
    }
    return credentials->keys.id != NULL;
}

bool credentials_get(struct credentials *credentials, struct task *task, const struct keys *refused,
                     struct keys *keys, struct error *error)
{
    pthread_mutex_lock(&credentials->mutex);
    struct keys *current = &credentials->keys;
    if (refused && current->id && strcmp(refused->id, current->id) == 0)
        keys_clear(current);
    bool has_keys = (current->id && clock_steady_ms() < credentials->renew_at_ms) ||
                    renew(credentials, task, error);
    if (has_keys)
        *keys = make_keys(current->id, current->secret, current->session_token);
    pthread_mutex_unlock(&credentials->mutex);
    return has_keys;
}
