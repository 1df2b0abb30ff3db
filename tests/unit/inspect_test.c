/* The recorder, the format of reports, and verdicts on jobs that are hard to stage for real. */
#include <stdlib.h>
#include <string.h>

#include "harness/check.h"
#include "inspect/render.h"
#include "recorder/recorder.h"

#define NOW (1000 * SECOND)
#define WALL (1800000000 * SECOND)
#define COLLECTIVES 20

/* One rank of a communicator of two, which has finished COLLECTIVES allreduces, 10 ms apart. */
typedef struct sketch {
    int rank;
    nanos clock_ahead; /* nonzero: it is on a host of its own */
    nanos wall_ahead;
    nanos late_by;
    nanos quiet_for;
    const wait_record *wait;
    uint64_t comms_later; /* it has destroyed that one, and made another */
} sketch;

static void draw(report_draft *draft, sketch who)
{
    nanos now = NOW + who.clock_ahead;
    expect(report_open(draft, &(process_record){.id = 1 + (uint64_t)who.rank,
                                                .clock_id = (uint64_t)who.clock_ahead,
                                                .written_at = now,
                                                .wall_time = WALL + who.wall_ahead,
                                                .pid = 100 + who.rank}));
    comm_record comm = {.id = 7 + who.comms_later,
                        .posted = COLLECTIVES + (who.wait != NULL),
                        .ready_at = 1,
                        .quiet_for = who.quiet_for,
                        .rank = who.rank,
                        .size = 2,
                        .host = "node"};
    report_add(draft, RECORD_COMM, &comm, sizeof comm);
    for (int rank = 0; rank < 2; rank++) {
        member_record member = {.pid = 100 + rank, .host = "node"};
        report_add(draft, RECORD_MEMBER, &member, sizeof member);
    }
    if (who.wait)
        report_add(draft, RECORD_WAIT, who.wait, sizeof *who.wait);
    report_add(draft, RECORD_RAIL, &(rail_record){.up = 1, .name = "eth0"}, sizeof(rail_record));
    for (uint64_t number = 0; number < COLLECTIVES; number++) {
        nanos end = now - 10 * SECOND + (nanos)number * 10 * MILLISECOND;
        op_record op = {.label = {.number = number, .count = 1, .kind = OP_ALLREDUCE},
                        .serial = number + 1,
                        .posted_at = end - 5 * MILLISECOND + who.late_by,
                        .ended_at = end};
        report_add(draft, RECORD_OP, &op, sizeof op);
    }
    journal_event event = {.serial = 1, .at = now, .kind = EVENT_RAIL_UP, .text = "back"};
    report_add(draft, RECORD_EVENT, &event, sizeof event);
    expect(report_close(draft));
}

static void add(report_pile *pile, sketch who)
{
    report_draft draft;
    report read;
    draw(&draft, who);
    expect_equal(report_read(draft.bytes, draft.size, SOURCE_ANSWER, &read), BELAY_OK);
    expect(pile_add(pile, &read));
    free(draft.bytes);
}

/* Frees the pile. */
static void expect_said(report_pile *pile, const char *words)
{
    job whole;
    verdict found;
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    expect(out && job_assemble(pile, &whole) && verdict_reach(&whole, SECOND, &found));
    render_text(out, &whole, &found);
    render_json(out, &whole, &found);
    render_prometheus(out, &whole, &found);
    render_timeline(out, &whole, "");
    render_gaps(out, &whole, true);
    expect(words_close(out, &text));
    expect_contains(text, words);
    free(text);
    verdict_free(&found);
    job_free(&whole);
    pile_free(pile);
}

static void expect_of_pair(sketch first, sketch second, const char *words)
{
    report_pile pile = {0};
    second.rank = 1;
    add(&pile, first);
    add(&pile, second);
    expect_said(&pile, words);
}

TEST(the_late_rank_is_found_however_wrong_its_hosts_clocks_are)
{
    for (nanos error = -3600 * SECOND; error <= 3600 * SECOND; error += 3600 * SECOND) {
        sketch far = {.clock_ahead = 77 * SECOND, .wall_ahead = error + 20 * MILLISECOND};
        expect_of_pair((sketch){.late_by = 4 * MILLISECOND}, far,
                       "rank 0 (node, pid 100), in 20 of 20 collectives, by 4.00 ms");
        far.late_by = 3 * MILLISECOND;
        expect_of_pair((sketch){0}, far,
                       "rank 1 (node, pid 101), in 20 of 20 collectives, by 3.00");
    }
}

static const wait_record running = {
    .label = {.number = COLLECTIVES, .kind = OP_ALLREDUCE, .on_stream = 1},
    .age = 240 * SECOND,
    .awaited = 2};

TEST(a_long_operation_is_stuck_only_if_no_data_moves)
{
    sketch quiet = {.wait = &running, .quiet_for = 2 * SECOND};
    expect_of_pair(quiet, (sketch){.wait = &running}, "\"healthy\":true");
    expect_of_pair(quiet, quiet,
                   "every rank has done its part of allreduce #20, but it has not "
                   "ended after 4 min");
}

TEST(a_stream_that_has_not_got_to_the_operation_is_the_cause)
{
    wait_record behind = running;
    behind.is_behind_stream = true;
    expect_of_pair((sketch){.wait = &running}, (sketch){.wait = &behind},
                   "\"cause\":{\"rank\":1,\"kind\":\"stream_busy\"");
}

TEST(a_rank_that_cannot_be_asked_is_not_said_to_be_silent)
{
    report_pile pile = {0};
    add(&pile, (sketch){.wait = &running});
    expect_said(&pile, "\"cause\":{\"rank\":1,\"kind\":\"not_asked\"");
}

TEST(a_process_that_answers_is_not_missed_where_it_has_just_destroyed)
{
    for (int is_refused = 0; is_refused < 2; is_refused++) {
        report_pile pile = {0};
        add(&pile, (sketch){0});
        add(&pile, (sketch){.rank = 1, .comms_later = 1});
        *(is_refused ? &pile.closed_doors : &pile.mute_doors) = calloc(1, sizeof(board_address));
        *(is_refused ? &pile.closed_count : &pile.mute_count) = 1;
        expect_said(&pile, "healthy: 2 ranks");
    }
}

TEST(a_report_that_is_cut_anywhere_keeps_what_came_before)
{
    report_draft draft;
    draw(&draft, (sketch){.wait = &running});
    size_t ops = 0;
    for (size_t size = 0; size <= draft.size; size++) {
        report read;
        if (report_read(draft.bytes, size, SOURCE_DUMP, &read) != BELAY_OK) {
            expect(size < sizeof(report_head) + sizeof(record_frame) + sizeof(process_record));
            continue;
        }
        expect_equal(read.is_whole, size == draft.size);
        expect((read.comm_count ? read.comms->op_count : 0) - ops <= 1);
        ops = read.comm_count ? read.comms->op_count : 0;
        report_free(&read);
    }
    expect_equal(ops, COLLECTIVES);
    free(draft.bytes);
}

TEST(records_and_fields_of_a_later_release_are_passed_over)
{
    struct {
        comm_record known;
        char later[2000];
    } longer = {.known = {.size = 1, .name = "dp"}};
    memset(longer.later, 'x', sizeof longer.later);
    report_draft draft;
    report read;
    expect(report_open(&draft, &(process_record){0}));
    report_add(&draft, (record_type)99, "news", 4);
    report_add(&draft, RECORD_COMM, &longer, sizeof longer);
    expect(report_close(&draft));
    expect_equal(report_read(draft.bytes, draft.size, SOURCE_DUMP, &read), BELAY_OK);
    expect(read.is_whole && read.comm_count == 1 && strcmp(read.comms->is.name, "dp") == 0);
    report_free(&read);
    free(draft.bytes);
}

TEST(damaged_reports_still_give_a_verdict)
{
    unsigned seed = 8;
    for (int round = 0; round < 1000; round++) {
        report_pile pile = {0};
        add(&pile, (sketch){.wait = &running});
        report_draft draft;
        report read;
        draw(&draft, (sketch){.rank = 1, .clock_ahead = round % 2, .wait = &running});
        for (int i = 0; i < 4; i++)
            draft.bytes[(size_t)rand_r(&seed) % (i % 2 ? draft.size : 500)] = (char)rand_r(&seed);
        if (report_read(draft.bytes, draft.size, SOURCE_DUMP, &read) == BELAY_OK)
            expect(pile_add(&pile, &read));
        free(draft.bytes);
        expect_said(&pile, "\"verdict\":");
    }
}

TEST(ranks_are_ranges_and_text_is_printable)
{
    expect(strcmp(words_ranks(~rank_bit(37)).text, "ranks 0-36, 38-63") == 0);
    expect(strcmp(words_ranks(rank_bit(63)).text, "rank 63") == 0);
    expect_contains(words_ranges(UINT64_C(0xaaaaaaaaaaaaaaaa)).text, "59, 61, 63");
    char text[] = "a\n\xc3\xa9\xc0\x80\xed\xa0\x80\xc2\x9b\xf0\x9f\x98\x80\xe2\x82";
    words_clean(text, sizeof text);
    expect(strcmp(text, "a?\xc3\xa9???????\xf0\x9f\x98\x80??") == 0);
}

TEST(an_operation_that_outlasts_its_entry_does_not_end_another)
{
    static recorder past;
    op_signature signature = {0};
    uint64_t old = recorder_post(&past, 0, &signature, clock_now());
    for (uint64_t number = 1; number <= RECORDER_ENTRIES; number++)
        recorder_post(&past, number, &signature, clock_now());
    recorder_end(&past, old, BELAY_OK, clock_now());

    recorded_op op;
    expect(!recorder_read(&past, old, &op) && recorder_read(&past, old + 1, &op));
    expect(recorder_read(&past, recorder_newest(&past), &op));
    expect_equal(op.number, RECORDER_ENTRIES);
    expect_equal(op.status, BELAY_IN_PROGRESS);
}
