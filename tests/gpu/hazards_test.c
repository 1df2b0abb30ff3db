/* Ordinary things that an application does while a stream waits for a peer. Each of them starves
 * or blocks any helper thread that needs CUDA to finish the operation. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "gpu/app_kernels.h"
#include "gpu/engines.h"
#include "harness/cuda_check.h"
#include "harness/trial.h"

#define WAITING_STREAMS 40

static void *scratch;
static void *streams[WAITING_STREAMS];

static void launch_a_kernel_for_the_first_time(void *stream)
{
    app_launch_new_kernel(stream);
}

static void free_memory(void *stream)
{
    (void)stream;
    expect_cuda(cudaFree(scratch));
    scratch = NULL;
}

static void make_many_streams_wait(void *stream)
{
    cudaEvent_t reached = NULL;
    expect_cuda(cudaEventCreateWithFlags(&reached, cudaEventDisableTiming));
    expect_cuda(cudaEventRecord(reached, stream));
    for (int i = 0; i < WAITING_STREAMS; i++) {
        expect_cuda(cudaStreamWaitEvent(streams[i], reached, 0));
        app_launch_nothing(streams[i]);
    }
    expect_cuda(cudaEventDestroy(reached));
}

static void launch_again(void *stream)
{
    app_launch_nothing(stream);
    app_launch_nothing(streams[0]);
}

static void keep_launching(void *stream)
{
    for (int i = 0; i < 5000; i++)
        app_launch_nothing(stream);
}

static const struct hazard {
    const char *name;
    void (*run)(void *stream);
} hazards[] = {
    {"a first launch", launch_a_kernel_for_the_first_time},
    {"cudaFree", free_memory},
    {"40 waiting streams", make_many_streams_wait},
    {"another launch", launch_again},
    {"a full launch queue", keep_launching},
};

static void face(job_rank *self, const struct hazard *hazard, bool peer_aborts)
{
    trial t = trial_sum(self, 400000, 1);
    if (!scratch)
        expect_cuda(cudaMalloc(&scratch, 4 * MiB));
    rank_meet(self);
    if (self->rank == 0)
        expect_posted(trial_post(&t, self->comm, &self->opts));
    rank_meet(self);

    note("%s, and then the peer %s", hazard->name, peer_aborts ? "aborts" : "posts");
    if (self->rank == 0) {
        hazard->run(self->opts.stream);
        expect_cuda(cudaDeviceSynchronize());
    } else {
        sleep_ms(60);
        if (peer_aborts)
            expect_abort(self->comm);
        trial_post(&t, self->comm, &self->opts);
    }
    expect_ends(t.token, peer_aborts ? BELAY_ERR_ABORTED : BELAY_OK);
    if (!peer_aborts)
        trial_check(&t);
    trial_abandon(&t);
}

static void face_every_hazard(job_rank *self)
{
    for (size_t i = 0; i < sizeof hazards / sizeof *hazards; i++) {
        face(self, &hazards[i], false);
        face(self, &hazards[i], true);
        rank_renew(self);
    }
}

static void prepare_the_application(void)
{
    app_kernels_load();
    for (int i = 0; i < WAITING_STREAMS; i++)
        streams[i] = device_new_stream();
}

static void face_them_on_each_engine(job_rank *self)
{
    prepare_the_application();
    on_each_engine(self, face_every_hazard);
}

static void face_them_through_the_proxy(job_rank *self)
{
    prepare_the_application();
    face_every_hazard(self);
}

static void allow_one_connection(job_rank *self)
{
    (void)self;
    expect(setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1", 1) == 0);
}

TEST_WITHIN(hazards_on_each_engine, 20)
{
    run_on_gpu("aa", face_them_on_each_engine);
}

TEST_WITHIN(hazards_with_one_connection, 20)
{
    job_run(&(job_plan){.ranks = 2,
                        .on_gpu = true,
                        .prepare = allow_one_connection,
                        .creates_itself = true,
                        .run = face_them_on_each_engine});
}

TEST_WITHIN(hazards_between_hosts, 15)
{
    run_on_gpu("ab", face_them_through_the_proxy);
}

/* ---- Much at once in one process ---- */

#define WORKERS 3

typedef struct worker {
    belay_comm *comm;
    void *stream;
    trial trials[DO_KINDS];
    pthread_t thread;
} worker;

static void prepare_worker(worker *w, const job_rank *as)
{
    w->stream = device_new_stream();
    for (operation_kind kind = 0; kind < DO_KINDS; kind++)
        w->trials[kind] = trial_plain(as, kind, kind % 2 ? 100 : 100003, kind);
}

/* One at a time: streams may share a hardware queue, in which a launch that waits for an earlier
 * kernel would hold up the other threads'. */
static void *work(void *arg)
{
    worker *w = arg;
    for (operation_kind kind = 0; kind < DO_KINDS; kind++) {
        expect_posted(trial_post(&w->trials[kind], w->comm, BELAY_STREAM(w->stream)));
        expect_ok(w->trials[kind].token);
    }
    return NULL;
}

static void run_workers(worker *workers)
{
    for (int i = 0; i < WORKERS; i++)
        expect(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0);
    for (int i = 0; i < WORKERS; i++)
        expect(pthread_join(workers[i].thread, NULL) == 0);
    for (int i = 0; i < WORKERS; i++) {
        for (operation_kind kind = 0; kind < DO_KINDS; kind++)
            trial_finish(&workers[i].trials[kind]);
        expect_destroy(workers[i].comm);
        expect_cuda(cudaStreamDestroy(workers[i].stream));
    }
}

static void use_a_communicator_per_thread(job_rank *self)
{
    worker workers[WORKERS];
    for (int i = 0; i < WORKERS; i++) {
        belay_token create = 0;
        expect_posted(belay_comm_create(self->config, &workers[i].comm, NULL, &create));
        expect_ok(create);
        prepare_worker(&workers[i], self);
    }
    rank_meet(self);
    run_workers(workers);
}

TEST_WITHIN(threads_with_their_own_communicators_and_streams, 20)
{
    run_on_each_engine("aa", use_a_communicator_per_thread);
}

static void be_a_rank_per_thread(job_rank *self)
{
    static const char *const numbers[WORKERS + 1] = {"0", "1", "2", "3"};
    rank_set(self, "size", numbers[WORKERS]);
    for (int engine = 0; engine < ENGINE_COUNT; engine++) {
        worker workers[WORKERS];
        belay_token creates[WORKERS];
        rank_set(self, "gpu_engine", engine_names[engine]);
        for (int rank = 0; rank < WORKERS; rank++) {
            rank_set(self, "rank", numbers[rank]);
            expect_posted(
                belay_comm_create(self->config, &workers[rank].comm, NULL, &creates[rank]));
        }
        for (int rank = 0; rank < WORKERS; rank++)
            expect_ok(creates[rank]);
        for (int rank = 0; rank < WORKERS; rank++)
            prepare_worker(&workers[rank],
                           &(job_rank){.rank = rank, .size = WORKERS, .on_gpu = true});
        printf("     gpu_engine=%s\n", engine_names[engine]);
        run_workers(workers);
    }
}

TEST_WITHIN(three_ranks_in_one_process, 20)
{
    job_run(&(job_plan){.ranks = 1,
                        .on_gpu = true,
                        .options = "op_timeout=5s",
                        .creates_itself = true,
                        .run = be_a_rank_per_thread});
}
