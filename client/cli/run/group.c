#include "client/cli/run/group.h"

#include <stdlib.h>

#include "client/cli/json/field.h"

enum kind {
    KIND_NEWS,
    KIND_ARRIVED,
    KIND_RELEASED,
};

static void send_to_all(struct group *group, enum kind kind, const struct news *news)
{
    for (size_t i = 0; i < group->count; i++)
        link_send(&group->members[i].link,
                  json_pack("{s:i, s:i, s:i, s:s}", "kind", kind, "flags", news->flags, "status",
                            news->status, "cause", news->cause));
}

/* Returns whether any of it is new. */
static bool merge(struct news *known, const struct news *heard)
{
    bool is_new = (heard->flags & ~known->flags) || (*heard->cause && !*known->cause);
    known->flags |= heard->flags;
    if (!*known->cause) {
        known->status = heard->status;
        text_copy(known->cause, sizeof known->cause, heard->cause);
    }
    return is_new;
}

void group_tell(struct group *group, unsigned flags, int status, const char *cause)
{
    struct news news = {flags, status};
    text_copy(news.cause, sizeof news.cause, cause ? cause : "");
    text_clean(news.cause);
    if (merge(&group->news, &news))
        send_to_all(group, KIND_NEWS, &news);
}

static void release_if_all_have_arrived(struct group *group)
{
    for (size_t i = 0; i < group->count; i++)
        if (!group->members[i].is_lost && !(group->is_head && group->members[i].has_arrived))
            return;
    if (!group->is_waiting)
        return;
    for (size_t i = 0; i < group->count; i++)
        group->members[i].has_arrived = false;
    group->is_waiting = false;
    group->agreed = group->news;
    send_to_all(group, KIND_RELEASED, &group->agreed);
}

void group_arrive(struct group *group)
{
    group->is_waiting = true;
    if (!group->is_head)
        send_to_all(group, KIND_ARRIVED, &(struct news){0});
    release_if_all_have_arrived(group);
}

void group_forget_failure(struct group *group)
{
    group->news = (struct news){group->news.flags & ~(unsigned)(NEWS_END | NEWS_FAILED)};
}

static bool has_pending(const struct member *member)
{
    return member->link.tls ? tls_has_pending(member->link.tls) : !member->is_lost;
}

bool group_watch(const struct group *group, struct pollfd *watched)
{
    bool any = false;
    for (size_t i = 0; i < group->count; i++) {
        watched[i] = (struct pollfd){.fd = link_fd(&group->members[i].link), .events = POLLIN};
        any |= has_pending(&group->members[i]);
    }
    return any;
}

static void handle(struct group *group, struct member *member, const json_t *message)
{
    struct news news = {(unsigned)number_of(message, "flags"), (int)number_of(message, "status")};
    text_copy(news.cause, sizeof news.cause, text_of(message, "cause"));
    if (merge(&group->news, &news) && group->is_head)
        send_to_all(group, KIND_NEWS, &news);
    member->has_arrived |= number_of(message, "kind") == KIND_ARRIVED;
    if (number_of(message, "kind") == KIND_RELEASED) {
        group->is_waiting = false;
        group->agreed = news;
    }
}

static void lose(struct group *group, struct member *member)
{
    char cause[LIMIT_TEXT_BYTES];
    text_format(cause, sizeof cause, "`epochctl run` on node %s is gone", member->node);
    member->is_lost = true;
    group_tell(group, NEWS_BROKEN | NEWS_END | NEWS_STORES_NEEDED, EXIT_FAILURE, cause);
}

void group_read(struct group *group, const struct pollfd *watched)
{
    for (size_t i = 0; i < group->count; i++) {
        struct member *member = &group->members[i];
        if (!watched[i].revents && !has_pending(member))
            continue;
        json_auto_t *message = link_receive(&member->link, 0);
        if (message)
            handle(group, member, message);
        else if (!member->link.tls)
            lose(group, member);
    }
    release_if_all_have_arrived(group);
}

void group_close(struct group *group)
{
    for (size_t i = 0; i < group->count; i++)
        link_close(&group->members[i].link);
    free(group->members);
}
