#include "link/neighbourhood.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "util/fd.h"
#include "util/refusal.h"

_Static_assert(SHM_SLOTS >= LINK_DEPTH, "a ring is as deep as a link promises");
_Static_assert(SHM_LABEL_BYTES == sizeof(chunk_label), "a cell holds a label");
_Static_assert(RANKS_MAX <= 64, "every rank has a bit");

belay_status neighbourhood_open(neighbourhood *hood, int rank, int size, size_t chunk_max)
{
    *hood = (neighbourhood){.rank = rank,
                            .shape = {size, CHANNEL_COUNT, chunk_max},
                            .inbox_fd = -1,
                            .bell = fd_new_bell()};
    if (hood->bell < 0)
        return refuse_errno("make a doorbell");
    return shm_inbox_new(&hood->shape, &hood->inbox_fd);
}

belay_status neighbourhood_add(neighbourhood *hood, int peer, int inbox_fd, int bell)
{
    belay_status status = BELAY_OK;
    if (!hood->inbox.rings)
        status = shm_map(hood->inbox_fd, &hood->shape, SHM_ALL_SENDERS, &hood->inbox);
    if (status != BELAY_OK)
        return status;

    neighbour *added = calloc(1, sizeof *added);
    if (!added)
        return refuse_errno("allocate a link");
    hood->peers[peer] = added;
    added->bell = fd_adopt(fcntl(bell, F_DUPFD_CLOEXEC, 0));
    if (added->bell < 0)
        return refuse_errno("keep a neighbour's doorbell");
    status = shm_map(inbox_fd, &hood->shape, hood->rank, &added->inbox);
    if (status != BELAY_OK)
        return status;

    for (int c = 0; c < CHANNEL_COUNT; c++) {
        shm_writer_init(&added->writers[c], &added->inbox, hood->rank, c, added->bell);
        shm_reader_init(&added->readers[c], &hood->inbox, peer, c, added->bell);
        shm_pair(&added->writers[c], &added->readers[c]);
    }
    counter_set(&added->counters.state, BELAY_RAIL_UP);
    return BELAY_OK;
}

static void on_bell(engine_watch *watch, uint32_t events)
{
    (void)events;
    fd_silence(watch->fd);
}

belay_status neighbourhood_watch(neighbourhood *hood, engine *watcher)
{
    hood->watch = (engine_watch){.ready = on_bell, .is_doorbell = true};
    return engine_watch_add(watcher, &hood->watch, hood->bell, EPOLLIN);
}

void neighbourhood_close(neighbourhood *hood)
{
    for (int peer = 0; peer < RANKS_MAX; peer++) {
        if (!hood->peers[peer])
            continue;
        shm_unmap(&hood->peers[peer]->inbox);
        fd_close(&hood->peers[peer]->bell);
        free(hood->peers[peer]);
    }
    shm_unmap(&hood->inbox);
    fd_close(&hood->inbox_fd);
    fd_close(&hood->bell);
}

/* What has come is forgotten, or an owner that no longer asks would keep the loop awake. */
static bool rest_channel(neighbourhood *hood, int channel)
{
    uint64_t awaited = hood->awaited[channel];
    uint64_t crowded = hood->crowded[channel];
    if (awaited)
        shm_arm_reader(&hood->inbox);
    for (uint64_t left = awaited; left; left &= left - 1) {
        int peer = __builtin_ctzll(left);
        if (shm_has_chunk(&hood->peers[peer]->readers[channel]))
            hood->awaited[channel] &= ~((uint64_t)1 << peer);
    }
    for (uint64_t left = crowded; left; left &= left - 1) {
        int peer = __builtin_ctzll(left);
        if (!shm_arm_writer(&hood->peers[peer]->writers[channel]))
            hood->crowded[channel] &= ~((uint64_t)1 << peer);
    }
    return awaited == hood->awaited[channel] && crowded == hood->crowded[channel];
}

bool neighbourhood_rest(neighbourhood *hood)
{
    bool may_sleep = true;
    for (int channel = 0; channel < CHANNEL_COUNT; channel++)
        may_sleep &= rest_channel(hood, channel);
    return may_sleep;
}
