/* Chooses among a port's GIDs. The table's order means nothing, and an entry may move whenever its
 * address is added again, so an index is good for one connection only. Any thread. */
#pragma once

#include <stdbool.h>

#include "transport/address.h"
#include "transport/verbs_library.h"

#define GIDS_MAX 256 /* a queue pair names its GID by one byte */

typedef struct gid_table {
    int count;
    struct ibv_gid_entry entries[GIDS_MAX];
} gid_table;

/* Reads the entries that are in use. */
void gid_table_read(struct ibv_context *context, uint8_t port, int length, gid_table *table);

/* The entry by which the port is best known to its peers: RoCE v2 before v1, which cannot be
 * routed; then IPv4, other addresses, and link-local ones last. NULL if there is none. Pure. */
const struct ibv_gid_entry *gid_choose(const gid_table *table);
/* The best entry that has this address; NULL if there is none. Pure. */
const struct ibv_gid_entry *gid_find(const gid_table *table, const ip_address *address);

/* With the longest prefix for RoCE, and that of the subnet for InfiniBand. Pure. */
ip_address gid_address(const struct ibv_gid_entry *entry);
