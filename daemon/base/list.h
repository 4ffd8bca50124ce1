/* A circular, intrusive list. A head and a link are the same thing. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct list {
    struct list *next, *previous;
};

#define container_of(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

static inline void list_init(struct list *head)
{
    head->next = head->previous = head;
}

static inline bool list_is_empty(const struct list *head)
{
    return head->next == head;
}

static inline void list_append(struct list *head, struct list *link)
{
    *link = (struct list){.next = head, .previous = head->previous};
    head->previous->next = link;
    head->previous = link;
}

static inline void list_prepend(struct list *head, struct list *link)
{
    list_append(head->next, link);
}

static inline void list_remove(struct list *link)
{
    link->previous->next = link->next;
    link->next->previous = link->previous;
    list_init(link);
}

static inline size_t list_length(const struct list *head)
{
    size_t length = 0;
    for (const struct list *link = head->next; link != head; link = link->next)
        length++;
    return length;
}

static inline void *list_item(const struct list *head, struct list *link, size_t offset)
{
    return link == head ? NULL : (char *)link - offset;
}

#define list_first(head, type, member)                                                             \
    ((type *)list_item(head, (head)->next, offsetof(type, member)))

#define list_after(head, item, type, member)                                                       \
    ((item) ? (type *)list_item(head, (item)->member.next, offsetof(type, member)) : NULL)

/* The body may remove or free `item`, but no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses): these arguments are declarations */
#define list_each(type, item, head, member)                                                        \
    for (type *item = list_first(head, type, member), *item##_next;                                \
         item##_next = list_after(head, item, type, member), item; item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */
