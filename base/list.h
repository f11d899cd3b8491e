/* Intrusive doubly linked lists. A zeroed head is an empty list, and a zeroed link is in none. */
#pragma once

#include "base/util.h"

struct link {
    struct link *next, *prev;
};

struct list {
    struct link *first, *last;
    size_t len;
};

/* Insert `link` after `prev`, or at the front when `prev` is NULL. */
static inline void list_insert(struct list *list, struct link *prev, struct link *link)
{
    link->prev = prev;
    link->next = prev ? prev->next : list->first;
    *(prev ? &prev->next : &list->first) = link;
    *(link->next ? &link->next->prev : &list->last) = link;
    list->len++;
}

static inline void list_append(struct list *list, struct link *link)
{
    list_insert(list, list->last, link);
}

static inline void list_remove(struct list *list, struct link *link)
{
    *(link->prev ? &link->prev->next : &list->first) = link->next;
    *(link->next ? &link->next->prev : &list->last) = link->prev;
    link->next = link->prev = NULL;
    list->len--;
}

/* Move all of `list` into the result, leaving it empty. */
static inline struct list list_take(struct list *list)
{
    struct list all = *list;
    *list = (struct list){ 0 };
    return all;
}

static inline struct link *list_shift(struct list *list)
{
    struct link *link = list->first;
    if (link) {
        list->first = link->next;
        *(link->next ? &link->next->prev : &list->last) = NULL;
        link->next = NULL;
        list->len--;
    }
    return link;
}

static inline void *link_owner(const void *link, size_t offset)
{
    return link ? (char *)link - offset : NULL;
}

/* Each of these gives NULL where there is no element. */
#define link_entry(link, type, member) ((type *)link_owner(link, offsetof(type, member)))
#define list_first(list, type, member) link_entry((list)->first, type, member)
#define list_pop(list, type, member) link_entry(list_shift(list), type, member)

/* The body may remove or free `var`, but no other element. */
#define list_each(var, list, type, member)                                                                   \
    for (type *var = list_first(list, type, member), *var##_next;                                            \
         var && (var##_next = link_entry(var->member.next, type, member), true); var = var##_next)
