/* What ranks say to the root, and the root's notes that a rank reads with pure functions. The
 * framing, the cards and the rest of a rank's side are in job_fuzz.c. */
#include <stdlib.h>
#include <string.h>

#include "fuzz/input.h"
#include "member/session.h"

static void check_note(void *line, note_kind kind, const void *data, size_t bytes)
{
    promise(line && bytes <= RANKS_MAX * OFFER_BYTES_MAX);
    failure_note failure;
    if (kind == NOTE_FAILURE)
        promise(note_read_failure(data, bytes, &failure));
    free(exact_copy(data, bytes));
}

static void join(input *script, session *group, int size, nanos now)
{
    join_note said = {.rank = input_choice(script, size), .size = size, .host = "node"};
    input_patch(script, &said, sizeof said);
    join_note read;
    if (note_read_join(&said, sizeof said, &read) && session_is_for(group, &read))
        session_join(group, &read, group, now);
}

static void speak(input *script, session *group, int rank, nanos now)
{
    static const size_t lengths[] = {
        0, 4, 8, sizeof(failure_note), OFFER_BYTES_MAX, OFFER_BYTES_MAX + 1};
    note_kind kind = (note_kind)input_choice(script, 32);
    size_t bytes = lengths[input_choice(script, count_of(lengths))];
    char *body = calloc(1, bytes ? bytes : 1);
    promise(body);
    input_patch(script, body, bytes);
    session_hear(group, rank, kind, body, bytes, now);
    free(body);
}

static void explain(input *script)
{
    attendance seen;
    char text[FAILURE_MESSAGE_MAX];
    input_take(script, &seen, sizeof seen);
    int blamed = attendance_explain(&seen, input_choice(script, RANKS_MAX), text, sizeof text);
    promise(blamed >= -1 && blamed < RANKS_MAX && strlen(text) > 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static session group;
    input script = {data, size};
    session_init(&group, check_note, input_choice(&script, 2));
    int ranks = 1 + input_choice(&script, RANKS_MAX);
    for (nanos now = SECOND; script.left; now += SECOND) {
        int action = input_choice(&script, 8);
        int rank = input_choice(&script, RANKS_MAX);
        if (action < 2)
            join(&script, &group, ranks, now);
        else if (action == 2)
            explain(&script);
        else if (action == 3 && group.lines[rank])
            session_lose(&group, rank, now);
        else if (group.lines[rank])
            speak(&script, &group, rank, now);
        session_tick(&group, now);
    }
    return 0;
}
