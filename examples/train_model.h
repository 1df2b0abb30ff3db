/* The model of train.c: a perceptron with two hidden layers, which learns to tell three interleaved
 * spirals apart, with Adam. Nothing here knows of Belay. */
#pragma once

#include <stdint.h>

#define INPUTS 2
#define HIDDEN 32
#define CLASSES 3
#define WEIGHTS ((INPUTS + 1) * HIDDEN + (HIDDEN + 1) * HIDDEN + (HIDDEN + 1) * CLASSES)

/* All that a joiner needs. */
typedef struct model {
    int step;
    float weights[WEIGHTS];
    float mean[WEIGHTS];
    float variance[WEIGHTS];
} model;

/* Means over one batch. Floats only, so that one allreduce averages it all. */
typedef struct gradient {
    float slopes[WEIGHTS];
    float loss;
    float accuracy;
} gradient;

#define GRADIENT_FLOATS (sizeof(gradient) / sizeof(float))

void model_init(model *net);
/* Every shard has other points, and new ones at every step. */
void model_gradient(const model *net, int shard, gradient *found);
void model_apply(model *net, const gradient *found);
uint32_t model_checksum(const model *net);
