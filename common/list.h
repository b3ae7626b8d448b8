/* Intrusive circular lists. A list is a `struct link` head; members embed a link. */
#ifndef COMMON_LIST_H
#define COMMON_LIST_H

#include "common/util.h"

struct link {
    struct link *prev, *next;
};

static inline void list_init(struct link *list)
{
    list->prev = list->next = list;
}

/* Also true of a member's link while it is in no list. */
static inline bool list_empty(const struct link *list)
{
    return list->next == list;
}

/* Puts `link` before `at`; before a head means at the end of its list. */
static inline void list_append(struct link *at, struct link *link)
{
    *link = (struct link){at->prev, at};
    at->prev->next = link;
    at->prev = link;
}

static inline void list_remove(struct link *link)
{
    link->prev->next = link->next;
    link->next->prev = link->prev;
    list_init(link);
}

/* Takes out the links from `first` to `last`, and leaves them as they are. */
static inline void list_remove_run(struct link *first, struct link *last)
{
    first->prev->next = last->next;
    last->next->prev = first->prev;
}

/* Moves all of `from` to the end of `list`. */
static inline void list_splice(struct link *list, struct link *from)
{
    if (list_empty(from))
        return;
    from->next->prev = list->prev;
    list->prev->next = from->next;
    from->prev->next = list;
    list->prev = from->prev;
    list_init(from);
}

#define LIST_FIRST(list, type, member) CONTAINER_OF((list)->next, type, member)

/* Declares `item` and walks it over the list. The body may remove or free `item`. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `type` and `item` form a declaration. */
#define LIST_EACH(type, item, list, member)                                                        \
    for (struct link *at_ = (list)->next, *next_ = at_->next; at_ != (list);                       \
         at_ = next_, next_ = at_->next)                                                           \
        for (type *item = CONTAINER_OF(at_, type, member); item; item = nullptr)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
