/* An intrusive, circular, doubly linked list. The owner locks. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define container_of(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define count_of(array) (sizeof(array) / sizeof((array)[0]))

/* A list's head, or an item's place in one. */
typedef struct list_node {
    struct list_node *next;
    struct list_node *previous;
} list_node;

#define LIST_EMPTY(head)                                                                           \
    {                                                                                              \
        &(head), &(head)                                                                           \
    }
#define list_each(node, head)                                                                      \
    for (list_node * (node) = (head)->next; (node) != (head); (node) = (node)->next)
/* The body may remove the current node. */
#define list_each_safe(node, head)                                                                 \
    for (list_node * (node) = (head)->next, *following = (node)->next; (node) != (head);           \
         (node) = following, following = (node)->next)

static inline void list_init(list_node *head)
{
    head->next = head;
    head->previous = head;
}

static inline bool list_is_empty(const list_node *head)
{
    return head->next == head;
}

static inline void list_append(list_node *head, list_node *node)
{
    node->next = head;
    node->previous = head->previous;
    head->previous->next = node;
    head->previous = node;
}

/* Leaves the node linked to itself, so removing it again is harmless. */
static inline void list_remove(list_node *node)
{
    node->previous->next = node->next;
    node->next->previous = node->previous;
    list_init(node);
}

/* Removes and returns the first node; NULL if there is none. */
static inline list_node *list_take(list_node *head)
{
    list_node *first = head->next;
    if (first == head)
        return NULL;
    head->next = first->next;
    first->next->previous = head;
    list_init(first);
    return first;
}
