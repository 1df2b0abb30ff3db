/* Losing and regaining ranks, in the rank's kind of memory. Each is the `run` of a job. */
#pragma once

#include "scenarios/regroup.h"

/* ---- Four ranks, with a healthy self->comm ---- */

/* self->arg points to the victim's rank. */
void survivors_of_a_kill_go_on(job_rank *self);
/* With a short peer_timeout. */
void a_stopped_rank_is_left_out_and_may_join_again(job_rank *self);
/* Rank 3 leaves before the others' shrink, rank 2 during the next, and rank 1 after the third. */
void shrink_needs_nothing_from_a_rank_that_leaves(job_rank *self);
/* Until some allreduces have ended OK at some ranks and failed at others. */
void a_step_counts_everywhere_or_nowhere(job_rank *self);

/* ---- Five ranks ---- */

typedef struct second_death {
    int victim;   /* 0 or 3 */
    int delay_us; /* from its call of shrink */
} second_death;

/* Rank 2 dies, and then the second_death that self->arg points to. */
void shrink_survives_a_second_death(job_rank *self);

/* ---- With creates_itself ---- */

/* Six ranks. */
void one_is_no_special_size(job_rank *self);
/* Two ranks: the second is excluded and joins again, so many times. */
void shrinks_and_grows_leave_nothing_behind(job_rank *self, int cycles);
void cycle_grow_and_shrink(job_rank *self);

/* For `prepare`, with a cluster as `arg`. The root is on host 0. */
void enter_cluster_host(job_rank *self);

/* ---- A whole job, for the parent ---- */

typedef enum partition_kind {
    BY_SILENT_DROP,
    BY_RESET /* a firewall answers every packet that would cross with a TCP reset */
} partition_kind;

/* Five hosts part into three and two, two of the three then die, and the network heals. */
void a_partition_never_leaves_two_groups(partition_kind kind, bool on_gpu);
