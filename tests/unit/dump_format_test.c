/* Version 1 of the dumps is for ever: a field may be added at the end of a record, and nothing
 * below may change. tests/tool/trace_test.py reads dumps that were saved. */
#include <stddef.h>

#include "harness/check.h"
#include "inspect/records.h"

#define AT(type, field, offset) expect_equal(offsetof(type, field), offset)

TEST(fields_keep_their_places)
{
    AT(process_record, id, 0);
    AT(process_record, clock_id, 8);
    AT(process_record, launch_id, 16);
    AT(process_record, written_at, 24);
    AT(process_record, wall_time, 32);
    AT(process_record, pid, 40);
    AT(process_record, launch_rank, 44);

    AT(comm_record, id, 0);
    AT(comm_record, meeting_id, 8);
    AT(comm_record, posted, 16);
    AT(comm_record, finished, 24);
    AT(comm_record, decisions, 32);
    AT(comm_record, left, 40);
    AT(comm_record, created_at, 48);
    AT(comm_record, ready_at, 56);
    AT(comm_record, failed_at, 64);
    AT(comm_record, called_at, 72);
    AT(comm_record, quiet_for, 80);
    AT(comm_record, rank, 88);
    AT(comm_record, size, 92);
    AT(comm_record, cause, 96);
    AT(comm_record, blamed, 100);
    AT(comm_record, door.nonce, 104);
    AT(comm_record, door.port, 120);
    AT(comm_record, shares_key, 122);
    AT(comm_record, host, 128);
    AT(comm_record, name, 192);
    AT(comm_record, text, 256);

    AT(member_record, sends, 0);
    AT(member_record, receives, 16);
    AT(member_record, pid, 32);
    AT(member_record, door, 36);
    AT(member_record, is_near, 54);
    AT(member_record, launch_number, 55);
    AT(member_record, host, 56);
    AT(member_record, addresses[0].version, 120);
    AT(member_record, addresses[0].prefix_bits, 121);
    AT(member_record, addresses[1].bytes, 140);

    AT(op_label, number, 0);
    AT(op_label, count, 8);
    AT(op_label, short_number, 16);
    AT(op_label, root, 20);
    AT(op_label, kind, 24);
    AT(op_label, dtype, 25);
    AT(op_label, redop, 26);
    AT(op_label, on_stream, 27);
    AT(op_label, is_captured, 28);
    AT(op_label, wraps, 29);

    AT(wait_record, label, 0);
    AT(wait_record, age, 32);
    AT(wait_record, awaited, 40);
    AT(wait_record, is_behind_stream, 48);
    AT(wait_record, has_attendance, 49);

    AT(rail_record, up, 0);
    AT(rail_record, lost, 8);
    AT(rail_record, never_up, 16);
    AT(rail_record, failovers, 24);
    AT(rail_record, bytes_sent, 32);
    AT(rail_record, bytes_received, 40);
    AT(rail_record, transport, 48);
    AT(rail_record, name, 56);
    AT(rail_record, is_unplugged, 120);

    AT(op_record, label, 0);
    AT(op_record, serial, 32);
    AT(op_record, posted_at, 40);
    AT(op_record, started_at, 48);
    AT(op_record, ended_at, 56);
    AT(op_record, status, 64);

    AT(journal_event, serial, 0);
    AT(journal_event, at, 8);
    AT(journal_event, comm_id, 16);
    AT(journal_event, kind, 24);
    AT(journal_event, rank, 28);
    AT(journal_event, peer, 32);
    AT(journal_event, cause, 36);
    AT(journal_event, comm_name, 40);
    AT(journal_event, text, 104);
}
