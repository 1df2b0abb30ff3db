/* How the staging memory is laid out, and which kernel runs an operation in what shape. Pure
 * functions of values that are the same at every rank. */
#pragma once

#include "kernels/layout.h"

/* A rank's staging memory: its kernel_tables, its packet area, then a mailbox from each peer. */
typedef struct staging_layout {
    size_t packets_offset;
    uint32_t packet_capacity;
    size_t mailboxes_offset;
    size_t mailbox_bytes;
    size_t total_bytes;
} staging_layout;

staging_layout geometry_staging(int size);
size_t geometry_mailbox_offset(const staging_layout *layout, int receiver, int sender);

typedef struct geometry {
    int size;
    uint32_t blocks;
    bool has_proxy; /* does any pair of ranks use it? */
    uint32_t packet_capacity;
    uint32_t lanes;
    uint32_t slot_bytes;
    uint32_t slots_offset;
} geometry;

/* The most lanes that a communicator with a proxy has: the network is slower than a few of them. */
#define PROXY_LANES_MAX 8

/* chunk_max is the most that the links carry at once. */
geometry geometry_make(int size, uint32_t blocks, bool has_proxy, size_t chunk_max);
/* What a mailbox needs, which is at most staging_layout.mailbox_bytes. */
size_t geometry_mailbox_bytes(const geometry *geometry);

typedef struct launch_shape {
    bool uses_packets;
    uint32_t blocks;
    uint32_t threads;
    /* For the schedule kernel: */
    schedule_algorithm algorithm;
    uint32_t lanes;
    uint32_t piece_bytes;
} launch_shape;

launch_shape geometry_shape(const geometry *geometry, size_t bytes);
