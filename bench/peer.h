/* The other library of a comparison. Each program links one peer_*.c. */
#pragma once

#include "contender.h"

#define PEER_CONTENDERS_MAX 6

typedef struct peer_request {
    belay_comm *comm; /* for the rank and size, and to pass addresses round */
    const char *library;
    int blocks;
    bool shares_gpu;
    bool own_choice; /* of blocks, as well */
    bool has_bare;   /* the bare exchange beside it */
    /* Unless 0, as well with buffers of this size that it has registered. */
    size_t registered_bytes;
    const char *drop_in; /* Belay's libnccl.so.2, to be measured on such buffers */
} peer_request;

/* Appends the peer in each of its configurations; rank 0 prints "version NAME NUMBER". Close what
 * it has appended, also if it fails. */
bool peer_open(const peer_request *request, contender *contenders, int *count);
