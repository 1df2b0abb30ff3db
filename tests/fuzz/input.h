/* What the fuzz targets share. Each reads its input as a script, and aborts if a promise is broken.
 * One thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

typedef struct input {
    const uint8_t *data;
    size_t left;
} input;

/* Past the end, these two give zeros. */
void input_take(input *from, void *to, size_t bytes);
/* A byte's worth, below the bound. */
int input_choice(input *from, int bound);
/* Overwrites a few runs of the message, at places that the input gives: so a short
 * input can change any field of a long, sound message. */
void input_patch(input *from, void *message, size_t bytes);
/* Up to the next zero byte, on the heap. */
char *input_text(input *from);
/* A copy on the heap, where a sanitizer sees a read past its end. */
void *exact_copy(const void *data, size_t bytes);

_Noreturn void promise_broken(const char *file, int line, const char *text);
#define promise(condition) ((condition) ? (void)0 : promise_broken(__FILE__, __LINE__, #condition))
