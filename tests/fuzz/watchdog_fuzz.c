/* The watchdog's notes, from a socket through the framing to the detector. */
#include <errno.h>
#include <semaphore.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fuzz/lookout.h"
#include "watchdog/line.h"

static lookout rank;
static int speaker;
static input whole;
static sem_t done;

static void deliver(void *arg, const note *heard)
{
    (void)arg;
    detector_receive(&rank.judge, speaker, heard, rank.now);
}

static void never_called(void *arg)
{
    promise(!arg);
}

/* In two pieces. False once the line is given up. */
static bool say(input *script, line *ear, int mouth)
{
    note said = {.kind = (uint32_t)input_choice(script, NOTE_KINDS),
                 .rank = input_choice(script, rank.group.size),
                 .serial = (uint64_t)input_choice(script, 8)};
    if (said.kind == NOTE_VERDICT)
        said.verdict.cause = BELAY_ERR_PEER_DEAD;
    size_t bytes = note_bytes(said.kind);
    input_patch(script, &said, bytes);
    size_t first = (size_t)input_choice(script, (int)bytes);
    promise(write(mouth, &said, first) == (ssize_t)first);
    if (line_read(ear, rank.group.size, true, deliver, NULL) != LINE_OPEN)
        return false;
    promise(write(mouth, (char *)&said + first, bytes - first) == (ssize_t)(bytes - first));
    return line_read(ear, rank.group.size, true, deliver, NULL) == LINE_OPEN;
}

/* On the control loop, to which a line belongs. */
static void run(loop_task *task)
{
    (void)task;
    input *script = &whole;
    int ends[2];
    promise(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    line *ear = line_open(ends[0], never_called, &rank);
    promise(ear);
    lookout_open(&rank, script);
    for (bool is_open = true; is_open && script->left;) {
        speaker = lookout_pick_peer(&rank, script);
        is_open = say(script, ear, ends[1]);
        lookout_pass_time(&rank, script, speaker);
    }
    lookout_close(&rank);
    line_close(ear, false);
    close(ends[1]);
    sem_post(&done);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static loop_task task = {.run = run};
    if (!whole.data)
        promise(loops_start() == BELAY_OK && sem_init(&done, 0, 0) == 0);
    whole = (input){data, size};
    loop_call(LOOP_CONTROL, &task);
    promise(TEMP_FAILURE_RETRY(sem_wait(&done)) == 0);
    return 0;
}
