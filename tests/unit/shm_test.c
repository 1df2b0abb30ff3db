#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/check.h"
#include "transport/shm.h"
#include "util/fd.h"

#define CHUNK_MAX 4096
#define SENDER 2
#define STREAM_CHUNKS 20000

static const shm_shape shape = {.senders = 3, .channels = 2, .chunk_max = CHUNK_MAX};

typedef struct ring {
    int fd;
    shm_view inbox;
    shm_view outbox;
    shm_writer writer;
    shm_reader reader;
} ring;

static void open_ring(ring *r)
{
    expect_equal(shm_inbox_new(&shape, &r->fd), BELAY_OK);
    expect_equal(shm_map(r->fd, &shape, SHM_ALL_SENDERS, &r->inbox), BELAY_OK);
    expect_equal(shm_map(r->fd, &shape, SENDER, &r->outbox), BELAY_OK);
    shm_writer_init(&r->writer, &r->outbox, SENDER, 1, fd_new_bell());
    shm_reader_init(&r->reader, &r->inbox, SENDER, 1, fd_new_bell());
}

static bool try_write(shm_writer *writer, size_t bytes, int mark)
{
    char label[SHM_LABEL_BYTES];
    void *room = shm_reserve(writer, bytes);
    if (!room)
        return false;
    expect((uintptr_t)room % 16 == 0);
    memset(room, mark, bytes);
    memset(label, mark, sizeof label);
    shm_commit(writer, bytes, label);
    return true;
}

static void expect_chunk(shm_reader *reader, size_t bytes, int mark)
{
    char expected[CHUNK_MAX];
    char label[SHM_LABEL_BYTES];
    size_t length = 0;
    memset(expected, mark, sizeof expected);
    expect(shm_has_chunk(reader));
    const void *data = shm_peek(reader, &length, label);
    expect(data && (uintptr_t)data % 16 == 0);
    expect_equal(length, bytes);
    expect(memcmp(data, expected, bytes) == 0 && memcmp(label, expected, sizeof label) == 0);
    expect_equal(shm_release(reader), bytes);
}

static bool rings_within(int bell, int milliseconds)
{
    bool has_rung = poll(&(struct pollfd){.fd = bell, .events = POLLIN}, 1, milliseconds) == 1;
    fd_silence(bell);
    return has_rung;
}

TEST(every_length_arrives_intact)
{
    ring r;
    open_ring(&r);
    for (int bytes = 0; bytes <= CHUNK_MAX; bytes++) {
        expect(!shm_has_chunk(&r.reader));
        expect(try_write(&r.writer, (size_t)bytes, bytes));
        expect_chunk(&r.reader, (size_t)bytes, bytes);
    }
}

TEST(a_chunk_may_be_shorter_than_its_reservation)
{
    ring r;
    open_ring(&r);
    char *room = shm_reserve(&r.writer, CHUNK_MAX);
    expect(room);
    memset(room, 7, CHUNK_MAX);
    shm_commit(&r.writer, 40, room);
    expect_chunk(&r.reader, 40, 7);
}

TEST(a_full_ring_overwrites_nothing)
{
    ring r;
    open_ring(&r);
    for (int i = 0; i < SHM_CELLS; i++) {
        bool has_slot = i < SHM_SLOTS;
        expect_equal(try_write(&r.writer, CHUNK_MAX, i), has_slot);
        expect(has_slot || try_write(&r.writer, 8, i));
    }
    expect(!try_write(&r.writer, 0, 0));
    for (int i = 0; i < SHM_CELLS; i++)
        expect_chunk(&r.reader, i < SHM_SLOTS ? CHUNK_MAX : 8, i);
    expect(try_write(&r.writer, CHUNK_MAX, 0));
}

TEST(senders_and_channels_have_rings_of_their_own)
{
    ring r;
    open_ring(&r);
    expect(try_write(&r.writer, CHUNK_MAX, 1));
    for (int sender = 0; sender < shape.senders; sender++) {
        for (int channel = 0; channel < shape.channels; channel++) {
            shm_reader_init(&r.reader, &r.inbox, sender, channel, -1);
            expect_equal(shm_has_chunk(&r.reader), sender == SENDER && channel == 1);
        }
    }
}

TEST(a_bell_rings_once_and_only_for_a_sleeper)
{
    ring r;
    open_ring(&r);
    expect(try_write(&r.writer, CHUNK_MAX, 0));
    expect(!rings_within(r.writer.reader_bell, 0));
    shm_arm_reader(&r.inbox);
    expect(try_write(&r.writer, CHUNK_MAX, 0));
    expect(rings_within(r.writer.reader_bell, 0));
    while (try_write(&r.writer, CHUNK_MAX, 0))
        expect(!rings_within(r.writer.reader_bell, 0));

    expect(shm_arm_writer(&r.writer));
    expect_chunk(&r.reader, CHUNK_MAX, 0);
    expect(rings_within(r.reader.writer_bell, 0));
    expect_chunk(&r.reader, CHUNK_MAX, 0);
    expect(!rings_within(r.reader.writer_bell, 0));
    expect(!shm_arm_writer(&r.writer));
}

/* Two ranks, each with a ring to the other. */
static void open_pair(ring to[2])
{
    open_ring(&to[0]);
    open_ring(&to[1]);
    for (int rank = 0; rank < 2; rank++)
        shm_pair(&to[!rank].writer, &to[rank].reader);
}

TEST(a_reader_writes_next_where_it_has_just_read)
{
    ring to[2];
    open_pair(to);
    char label[SHM_LABEL_BYTES];
    size_t bytes;
    for (int turn = 0; turn < 40; turn++) {
        ring *way = &to[turn % 2];
        expect(try_write(&way->writer, CHUNK_MAX, turn));
        const void *place = shm_peek(&way->reader, &bytes, label);
        expect_chunk(&way->reader, CHUNK_MAX, turn);
        expect(shm_reserve(&to[!(turn % 2)].writer, CHUNK_MAX) == place);
    }
}

static size_t mixed_bytes(int number)
{
    static const size_t sizes[] = {CHUNK_MAX, 8, 512, 511, CHUNK_MAX, 97, 1000};
    return sizes[number % 7];
}

TEST(trading_neither_loses_a_slot_nor_gives_one_to_both)
{
    ring to[2];
    open_pair(to);
    int written[2] = {0};
    int read[2] = {0};
    void *reserved[2] = {0};
    unsigned seed = 1;
    for (int step = 0; step < 100000; step++) {
        int way = rand_r(&seed) / 8 % 2;
        int action = rand_r(&seed) / 8 % 8;
        int in_flight = written[way] - read[way];
        /* Now and then, one way fills up. */
        if (action < (step / 1000 % 3 == way ? 2 : 4) && in_flight > 0) {
            expect_chunk(&to[way].reader, mixed_bytes(read[way]), 2 * read[way] + way);
            read[way]++;
            continue;
        }
        size_t bytes = mixed_bytes(written[way]);
        void *room = shm_reserve(&to[way].writer, bytes);
        expect(room || in_flight >= SHM_SLOTS);
        expect(!reserved[way] || room == reserved[way]);
        reserved[way] = room;
        if (room && action != 7) {
            expect(try_write(&to[way].writer, bytes, 2 * written[way]++ + way));
            reserved[way] = NULL;
        }
    }
}

static size_t stream_bytes(int number)
{
    return number % 3 ? (size_t)number % 128 : (size_t)number % CHUNK_MAX;
}

static void *write_stream(void *arg)
{
    ring *r = arg;
    for (int i = 0; i < STREAM_CHUNKS; i++) {
        while (!try_write(&r->writer, stream_bytes(i), i))
            expect(!shm_arm_writer(&r->writer) || rings_within(r->reader.writer_bell, 30000));
    }
    return NULL;
}

TEST(two_sides_that_sleep_at_once_never_miss_a_wake)
{
    ring r;
    open_ring(&r);
    /* One mapping for both, so that ThreadSanitizer sees them share it. */
    shm_writer_init(&r.writer, &r.inbox, SENDER, 1, r.writer.reader_bell);
    pthread_t writer;
    expect_equal(pthread_create(&writer, NULL, write_stream, &r), 0);
    for (int i = 0; i < STREAM_CHUNKS; i++) {
        while (!shm_has_chunk(&r.reader)) {
            shm_arm_reader(&r.inbox);
            expect(shm_has_chunk(&r.reader) || rings_within(r.writer.reader_bell, 30000));
        }
        expect_chunk(&r.reader, stream_bytes(i), i);
    }
    pthread_join(writer, NULL);
}

TEST(a_length_beyond_the_slot_is_not_believed)
{
    ring r;
    open_ring(&r);
    char label[SHM_LABEL_BYTES] = {0};
    size_t bytes;
    expect(shm_reserve(&r.writer, CHUNK_MAX));
    shm_commit(&r.writer, CHUNK_MAX + 1, label);
    expect(!shm_peek(&r.reader, &bytes, label));
}

TEST(an_inbox_is_sealed_and_takes_no_memory_until_it_is_used)
{
    ring r;
    open_ring(&r);
    struct stat file;
    expect(fstat(r.fd, &file) == 0);
    expect_equal(file.st_blocks, 0);
    expect(ftruncate(r.fd, 0) < 0 && errno == EPERM);

    shm_view view;
    shm_shape other = shape;
    other.chunk_max *= 2;
    expect_equal(shm_map(r.fd, &other, 0, &view), BELAY_ERR_MISMATCH);
    int unsealed = memfd_create("unsealed", MFD_ALLOW_SEALING);
    expect(ftruncate(unsealed, file.st_size) == 0);
    expect_equal(shm_map(unsealed, &shape, 0, &view), BELAY_ERR_MISMATCH);
}

TEST(a_forked_child_has_no_mapping)
{
    ring r;
    open_ring(&r);
    expect(msync(r.inbox.rings, 1, MS_ASYNC) == 0);
    pid_t child = fork();
    if (child == 0)
        _exit(msync(r.inbox.rings, 1, MS_ASYNC) < 0 && errno == ENOMEM ? 0 : 1);
    int status = -1;
    expect_equal(waitpid(child, &status, 0), child);
    expect_equal(status, 0);
}
