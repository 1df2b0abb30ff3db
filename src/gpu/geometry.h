/* How a communicator's GPU memory is laid out, and how an operation is spread over the GPU. Pure
 * functions of values that are the same at every rank. */
#pragma once

#include "kernels/work.h"

/* A rank's staging memory holds its kernel_state, then each of the areas named here. */
typedef struct geometry {
    int size;
    uint32_t blocks;
    bool has_proxy;      /* does any pair of ranks use it? */
    bool splits_packets; /* might a link between two of the GPUs tear 16 bytes? */
    uint32_t packets_offset;
    uint32_t packet_capacity;
    uint32_t flat_offset;
    mailbox_map mailboxes; /* but for `proxied` and `proxy_memory` */
    uint32_t copy_slots_offset;
    uint32_t copy_slot_bytes; /* 0 without the copy engine */
    uint32_t staging_bytes;
} geometry;

/* The most lanes in a mailbox of the proxy: the network is slower than a few of them. */
#define PROXY_LANES_MAX 8

geometry geometry_make(int size, uint32_t blocks, bool has_copy_engine);
/* It keeps the staging memory's size. chunk_max is the most that the links carry at once. */
void geometry_add_proxy(geometry *geometry, size_t chunk_max);
/* For GPUs whose link might tear them. */
void geometry_forbid_packets(geometry *geometry);

typedef struct grid {
    uint32_t blocks;
    uint32_t threads;
} grid;

/* Is the collective one for flat.cuh? If so, it sets is_flat, piece_bytes and lanes. */
bool geometry_plan_flat(const geometry *geometry, collective_work *work);

/* The mode is PACKETS_NONE if the collective is too large for packets, or has no direct form. */
packet_plan geometry_plan_packets(const geometry *geometry, int rank,
                                  const op_signature *signature);
grid geometry_packet_grid(const geometry *geometry, const packet_plan *plan);
grid geometry_short_transfer_grid(const geometry *geometry, size_t count, uint64_t longest);

/* Sets piece_bytes and lanes, given segment_bytes and extents. */
void geometry_cut_for_lanes(const geometry *geometry, const schedule *steps, collective_work *work);
/* The copy engine's piece. */
uint32_t geometry_copy_piece(const geometry *geometry, const schedule *steps,
                             uint64_t segment_bytes);
uint32_t geometry_transfer_piece(const mailbox_shape *shape, bool is_proxied, uint64_t bytes);
grid geometry_lane_grid(const geometry *geometry, uint32_t lanes);
