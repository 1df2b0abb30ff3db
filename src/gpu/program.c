#include "gpu/program.h"

#include "util/refusal.h"

static void add_move(kernel_program *program, uint32_t step, const schedule_move *move,
                     const schedule_port *ports)
{
    for (uint32_t i = 0; i < move->sources + move->destinations; i++) {
        schedule_port port = ports[move->first_port + i];
        program->ports[move->first_port + i] = (int8_t)port;
        if (port < 0)
            continue;
        if (i < move->sources) {
            program->steps[step].senders |= UINT64_C(1) << port;
        } else {
            program->steps[step].receivers |= UINT64_C(1) << port;
            program->part_sent[step][port] = (uint8_t)move->part;
        }
    }
}

static belay_status translate(const schedule *schedule, kernel_program *program)
{
    if (schedule->step_count > PROGRAM_STEPS_MAX || schedule->move_count > PROGRAM_MOVES_MAX ||
        schedule->port_count > PROGRAM_PORTS_MAX)
        return refuse(BELAY_ERR_INTERNAL, "a schedule is too long for the kernel");

    *program = (kernel_program){.parts = schedule->parts, .step_count = schedule->step_count};
    for (uint32_t step = 0; step < schedule->step_count; step++) {
        const schedule_step *moves = &schedule->steps[step];
        program->steps[step] =
            (program_step){.first_move = moves->first_move, .moves = moves->moves};
        for (uint32_t i = moves->first_move; i < moves->first_move + moves->moves; i++) {
            program->moves[i] = schedule->moves[i];
            add_move(program, step, &schedule->moves[i], schedule->ports);
        }
    }
    return BELAY_OK;
}

belay_status program_make(schedule_algorithm algorithm, int rank, int size, kernel_program *program)
{
    schedule schedule = {0};
    belay_status status = schedule_make(algorithm, rank, size, &schedule);
    if (status == BELAY_OK)
        status = translate(&schedule, program);
    schedule_free(&schedule);
    return status;
}
