#include "daemon/archive/s3/client.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/scope.h"
#include "common/text.h"
#include "daemon/archive/s3/credentials.h"
#include "daemon/archive/s3/endpoint.h"
#include "daemon/archive/s3/http.h"
#include "daemon/archive/s3/location.h"
#include "daemon/archive/s3/profile.h"
#include "daemon/archive/s3/signature.h"
#include "daemon/archive/s3/xml.h"
#include "daemon/base/memory.h"
#include "daemon/model/archive_options.h"
#include "daemon/model/task.h"

enum {
    MOST_STREAMS = 32,
    /* With pauses that double, these take up to 13 s. The core tries the task again later. */
    TRIES = 8,
    /* A probe is to show an outage, and not to wait for its end. */
    PROBE_TRIES = 3,
    FIRST_PAUSE_MS = 100,
    PAUSE_STEP_MS = 20,
    /* Amazon allows 15 minutes. */
    LEAST_SKEW_S = 5 * 60,
};

enum verdict {
    VERDICT_SUCCESS,
    VERDICT_FAILURE,
    VERDICT_BACK_OFF,
    VERDICT_NEW_KEYS,
    VERDICT_CORRECTED, /* we have learnt the region or the time */
};

/* One request, over all its tries. */
struct call {
    struct s3_client *client;
    struct task *task;
    const struct s3_request *request;
    struct keys keys;
    char region[64];
    int64_t clock_offset_s;
};

struct s3_client *s3_client_new(const char *address, const struct archive_options *options,
                                struct error *error)
{
    struct s3_client client = {.address = address, .mutex = PTHREAD_MUTEX_INITIALIZER};
    SCOPED(profile_clear) struct profile profile;
    if (!profile_load(&profile, error) || !s3_location_parse(address, &client.location, error) ||
        !s3_endpoint_parse(&client.endpoint, profile.values[PROFILE_ENDPOINT],
                           client.location.bucket, options->s3_addressing, error))
        return NULL;
    const char *region =
        profile.values[PROFILE_REGION] ? profile.values[PROFILE_REGION] : "us-east-1";
    if (!s3_region_is_valid(region)) {
        error_set(error, ERROR_INVALID, "the region \"%s\" is no name like eu-west-1", region);
        return NULL;
    }
    text_copy(client.region, sizeof client.region, region);
    client.http = http_new(profile.values[PROFILE_CA_FILE]);
    client.credentials = credentials_new(client.http, options->s3_instance_metadata);
    struct s3_client *made = memory_copy(&client, sizeof client);
    sem_init(&made->streams, 0, MOST_STREAMS);
    return made;
}

void s3_client_free(struct s3_client *client)
{
    sem_destroy(&client->streams);
    credentials_free(client->credentials);
    http_free(client->http);
    free(client);
}

void s3_reply_clear(struct s3_reply *reply)
{
    http_reply_clear(&reply->http);
    xml_clear(&reply->xml);
}

static void send_once(struct call *call, struct s3_reply *reply)
{
    struct s3_client *client = call->client;
    const struct s3_request *request = call->request;
    pthread_mutex_lock(&client->mutex);
    text_copy(call->region, sizeof call->region, client->region);
    call->clock_offset_s = client->clock_offset_s;
    pthread_mutex_unlock(&client->mutex);

    scoped_memory char *key = request->path
                                  ? memory_format("%s%s", client->location.prefix, request->path)
                                  : memory_copy_text("");
    scoped_memory char *url = s3_endpoint_url(&client->endpoint, call->region,
                                              client->location.bucket, key, request->query);
    scoped_memory char *sigv4 = memory_format("aws:amz:%s:s3", call->region);
    struct http_request http = {
        request->method,           url,
        .key_id = call->keys.id,   .secret = call->keys.secret,
        .body = request->body,     .body_bytes = request->body_bytes,
        .stream = request->stream, .most_reply_bytes = request->most_reply_bytes,
        .task = call->task};
    /* Each body has a checksum of its own, which is many times faster than SHA-256. */
    http_add_header(&http.headers, "x-amz-content-sha256: " S3_UNSIGNED_PAYLOAD);
    if (call->keys.session_token)
        http_add_header(&http.headers, "x-amz-security-token: %s", call->keys.session_token);
    if (request->header)
        http_add_header(&http.headers, "%s", request->header);
    if (call->clock_offset_s)
        signature_add(&http, &call->keys, call->region, time(NULL) + call->clock_offset_s);
    else
        http.sigv4 = sigv4;
    http_perform(client->http, &http, &reply->http);
    http_free_headers(&http.headers);
}

static bool is_one_of(const char *code, const char *const *codes)
{
    while (*codes && strcmp(code, *codes) != 0)
        codes++;
    return *codes != NULL;
}

/* Returns whether the reply has shown that we have the region or the time wrong. */
static bool learn_from(const struct call *call, const struct s3_reply *reply)
{
    const char *region = *reply->http.region ? reply->http.region : xml_find(&reply->xml, "Region");
    bool is_elsewhere = region && s3_region_is_valid(region) && strcmp(region, call->region) != 0;
    int64_t offset_s = reply->http.date_s - time(NULL);
    bool is_skewed = reply->http.date_s && llabs(offset_s - call->clock_offset_s) >= LEAST_SKEW_S;
    pthread_mutex_lock(&call->client->mutex);
    if (is_elsewhere)
        text_copy(call->client->region, sizeof call->client->region, region);
    if (is_skewed)
        call->client->clock_offset_s = llabs(offset_s) >= LEAST_SKEW_S ? offset_s : 0;
    pthread_mutex_unlock(&call->client->mutex);
    return is_elsewhere || is_skewed;
}

/* Only the code is quoted: a store's own message may repeat the request, with its token. */
static enum verdict judge_failure(const struct call *call, struct s3_reply *reply,
                                  struct error *error)
{
    static const char *const passing[] = {
        "RequestTimeout", "SlowDown",         "InternalError",
        "BadDigest",      "InvalidDigest",    "XAmzContentChecksumMismatch",
        "IncompleteBody", "OperationAborted", NULL};
    static const char *const of_keys[] = {
        "ExpiredToken",       "InvalidToken",          "InvalidTokenId", "TokenRefreshRequired",
        "InvalidAccessKeyId", "SignatureDoesNotMatch", "AccessDenied",   NULL};
    static const char *const absent[] = {"NoSuchKey", "NoSuchUpload", NULL};
    const char *code = xml_find(&reply->xml, "Code");
    long status = reply->http.status;
    if (code)
        error_set(error, ERROR_UNAVAILABLE, "the store answers %.64s (HTTP %ld)", code, status);
    else
        error_set(error, ERROR_UNAVAILABLE, "the answer is not S3's (HTTP %ld)", status);
    code = code ? code : "";
    reply->is_missing = is_one_of(code, absent);
    if (reply->is_missing && !call->request->path) {
        reply->is_missing = false;
        error_set(error, ERROR_INVALID, "%s to a listing; leave the bucket out of AWS_ENDPOINT_URL",
                  error->text);
        return VERDICT_FAILURE;
    }
    if (reply->is_missing || status == HTTP_BAD_RANGE)
        return VERDICT_FAILURE;
    /* A slow request gets its 200 at once, and any error follows in the body. */
    if (status == HTTP_OK || status == HTTP_REQUEST_TIMEOUT || status == HTTP_TOO_MANY ||
        (status >= HTTP_SERVER_ERROR && status != HTTP_NOT_IMPLEMENTED) || is_one_of(code, passing))
        return VERDICT_BACK_OFF;
    if (learn_from(call, reply))
        return VERDICT_CORRECTED;
    if (is_one_of(code, of_keys)) {
        error_set(error, ERROR_DENIED,
                  "%s; check the keys, and that they may list, read, write and delete there",
                  error->text);
        return VERDICT_NEW_KEYS;
    }
    error_set(error, ERROR_INVALID, "%s; %s", error->text,
              strcmp(code, "NoSuchBucket") == 0
                  ? "make the bucket, or correct its name"
                  : "check AWS_ENDPOINT_URL, AWS_REGION and s3-addressing");
    return VERDICT_FAILURE;
}

static enum verdict judge(const struct call *call, struct s3_reply *reply, struct error *error)
{
    const struct http_reply *http = &reply->http;
    if (http->is_untrusted) {
        error_set(error, ERROR_INVALID, "%s; give the store's authority in AWS_CA_BUNDLE",
                  http->problem);
        return VERDICT_FAILURE;
    }
    if (!http->status && strstr(http->problem, "wrong version number")) {
        error_set(error, ERROR_INVALID,
                  "the store does not speak TLS; begin AWS_ENDPOINT_URL with http://");
        return VERDICT_FAILURE;
    }
    if (!http->status) {
        error_set(error, ERROR_UNAVAILABLE, "%s",
                  http->is_too_large ? "it is too large" : http->problem);
        return http->is_too_large ? VERDICT_FAILURE : VERDICT_BACK_OFF;
    }
    bool is_success = http->status / 100 == 2;
    if (is_success && !call->request->root)
        return VERDICT_SUCCESS;
    bool is_xml = xml_parse(&reply->xml, http->body, http->size);
    if (is_success && is_xml && xml_root_is(&reply->xml, call->request->root))
        return VERDICT_SUCCESS;
    return judge_failure(call, reply, error);
}

/* For a random time, so that nodes which were refused together do not come back together. */
static void back_off(const struct task *task, unsigned tries)
{
    uint32_t random = 0;
    if (getentropy(&random, sizeof random) < 0)
        random = 0;
    int64_t half_ms = (FIRST_PAUSE_MS << (tries - 1)) / 2;
    int64_t until_ms = clock_steady_ms() + half_ms + random % half_ms;
    while (!task->cancelled && clock_steady_ms() < until_ms)
        nanosleep(&(struct timespec){.tv_nsec = PAUSE_STEP_MS * 1000L * 1000}, NULL);
}

static bool replace_keys(struct call *call, struct error *error)
{
    SCOPED(keys_clear) struct keys refused = call->keys;
    call->keys = (struct keys){0};
    return credentials_get(call->client->credentials, call->task, &refused, &call->keys, error);
}

static bool send_until_done(struct call *call, struct s3_reply *reply, struct error *error)
{
    unsigned most_tries = task_uses_archive(call->task) ? TRIES : PROBE_TRIES;
    bool has_new_keys = false;
    for (unsigned tries = 1; !call->task->cancelled; tries++) {
        s3_reply_clear(reply);
        send_once(call, reply);
        enum verdict verdict = judge(call, reply, error);
        if (verdict == VERDICT_SUCCESS)
            return true;
        const struct http_stream *stream = call->request->stream;
        if (verdict == VERDICT_FAILURE || tries == most_tries || (stream && stream->has_failed) ||
            (verdict == VERDICT_NEW_KEYS && (has_new_keys || !replace_keys(call, error))))
            return false;
        has_new_keys |= verdict == VERDICT_NEW_KEYS;
        if (verdict == VERDICT_BACK_OFF)
            back_off(call->task, tries);
    }
    return fail(error, ERROR_UNAVAILABLE, "the request was cancelled");
}

bool s3_perform(struct s3_client *client, struct task *task, const struct s3_request *request,
                struct s3_reply *reply, struct error *error)
{
    *reply = (struct s3_reply){0};
    struct call call = {client, task, request};
    struct error failure;
    bool done = credentials_get(client->credentials, task, NULL, &call.keys, &failure) &&
                send_until_done(&call, reply, &failure);
    keys_clear(&call.keys);
    task->progress += done;
    return done || fail(error, failure.code, "the archive %s: %s", client->address, failure.text);
}
