/* What torchrun, Open MPI's mpirun or Slurm's srun says in the environment. Any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct launcher {
    const char *name;
    const char *rank_variable;
    const char *size_variable;
    /* Writes a "host:port" on which all of the job's ranks agree; false if it cannot tell. */
    bool (*find_root)(char *root, size_t capacity);
} launcher;

/* The innermost one, if one launcher has started another. NULL if there is none. */
const launcher *launcher_find(void);
