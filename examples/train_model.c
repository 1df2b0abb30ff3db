#include "train_model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define LAYERS 3
#define BATCH 32
#define RATE 0.004f
#define MEAN_DECAY 0.9f
#define VARIANCE_DECAY 0.999f
#define TURN 6.2831853f

/* A layer's weights are a row for each output, with the bias last. */
static const int widths[LAYERS + 1] = {INPUTS, HIDDEN, HIDDEN, CLASSES};

static uint64_t mix(uint64_t bits)
{
    bits = (bits ^ bits >> 31) * 0x9e3779b97f4a7c15u;
    return bits ^ bits >> 29;
}

/* From 0 to 1. */
static float draw(uint64_t *random)
{
    return (float)(mix(mix(++*random)) >> 40) * 0x1p-24f;
}

static int draw_point(uint64_t *random, float *point)
{
    int spiral = (int)(draw(random) * CLASSES);
    float radius = 0.1f + 0.9f * draw(random);
    float angle = TURN * ((float)spiral / CLASSES + radius + 0.15f * draw(random));
    point[0] = 2 * radius * cosf(angle);
    point[1] = 2 * radius * sinf(angle);
    return spiral;
}

void model_init(model *net)
{
    memset(net, 0, sizeof *net);
    uint64_t random = 0;
    float *weight = net->weights;
    for (int layer = 0; layer < LAYERS; layer++)
        for (int i = 0; i < (widths[layer] + 1) * widths[layer + 1]; i++)
            *weight++ = (2 * draw(&random) - 1) * sqrtf(3.0f / (float)widths[layer]);
}

static void forward(const model *net, float values[LAYERS + 1][HIDDEN])
{
    const float *row = net->weights;
    for (int layer = 0; layer < LAYERS; layer++) {
        int width = widths[layer];
        for (int out = 0; out < widths[layer + 1]; out++, row += width + 1) {
            float sum = row[width];
            for (int in = 0; in < width; in++)
                sum += row[in] * values[layer][in];
            values[layer + 1][out] = layer < LAYERS - 1 && sum < 0 ? 0 : sum;
        }
    }
}

/* Softmax and cross-entropy. */
static void score(const float *logits, int spiral, float *errors, gradient *found)
{
    int best = 0;
    for (int i = 1; i < CLASSES; i++)
        best = logits[i] > logits[best] ? i : best;
    float total = 0;
    for (int i = 0; i < CLASSES; i++)
        total += expf(logits[i] - logits[best]);
    for (int i = 0; i < CLASSES; i++)
        errors[i] = (expf(logits[i] - logits[best]) / total - (float)(i == spiral)) / BATCH;
    found->loss += (logf(total) + logits[best] - logits[spiral]) / BATCH;
    found->accuracy += (float)(best == spiral) / BATCH;
}

static void backward(const model *net, float values[LAYERS + 1][HIDDEN],
                     float errors[LAYERS + 1][HIDDEN], gradient *found)
{
    int row = WEIGHTS;
    for (int layer = LAYERS - 1; layer >= 0; layer--) {
        int width = widths[layer];
        for (int out = widths[layer + 1] - 1; out >= 0; out--) {
            row -= width + 1;
            if (layer < LAYERS - 1 && values[layer + 1][out] <= 0)
                continue;
            float error = errors[layer + 1][out];
            found->slopes[row + width] += error;
            for (int in = 0; in < width; in++) {
                found->slopes[row + in] += error * values[layer][in];
                errors[layer][in] += error * net->weights[row + in];
            }
        }
    }
}

void model_gradient(const model *net, int shard, gradient *found)
{
    memset(found, 0, sizeof *found);
    uint64_t random = (uint64_t)(shard + 1) << 48 | (uint64_t)net->step << 12;
    for (int i = 0; i < BATCH; i++) {
        float values[LAYERS + 1][HIDDEN] = {{0}};
        float errors[LAYERS + 1][HIDDEN] = {{0}};
        int spiral = draw_point(&random, values[0]);
        forward(net, values);
        score(values[LAYERS], spiral, errors[LAYERS], found);
        backward(net, values, errors, found);
    }
}

void model_apply(model *net, const gradient *found)
{
    float step = (float)++net->step;
    float rate = RATE * sqrtf(1 - powf(VARIANCE_DECAY, step)) / (1 - powf(MEAN_DECAY, step));
    for (int i = 0; i < WEIGHTS; i++) {
        float slope = found->slopes[i];
        net->mean[i] += (1 - MEAN_DECAY) * (slope - net->mean[i]);
        net->variance[i] += (1 - VARIANCE_DECAY) * (slope * slope - net->variance[i]);
        net->weights[i] -= rate * net->mean[i] / (sqrtf(net->variance[i]) + 1e-8f);
    }
}

uint32_t model_checksum(const model *net)
{
    const unsigned char *bytes = (const unsigned char *)net;
    uint64_t sum = 0;
    for (size_t i = 0; i < sizeof *net; i++)
        sum = mix(sum + bytes[i]);
    return (uint32_t)sum;
}
