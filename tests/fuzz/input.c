#include "fuzz/input.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

void promise_broken(const char *file, int line, const char *text)
{
    fprintf(stderr, "%s:%d: expected %s\n", file, line, text);
    abort();
}

void input_take(input *from, void *to, size_t bytes)
{
    size_t taken = MIN(bytes, from->left);
    memset(to, 0, bytes);
    if (!taken)
        return;
    memcpy(to, from->data, taken);
    from->data += taken;
    from->left -= taken;
}

int input_choice(input *from, int bound)
{
    uint8_t byte;
    input_take(from, &byte, 1);
    return byte % bound;
}

void input_patch(input *from, void *message, size_t bytes)
{
    for (int runs = input_choice(from, 4); runs > 0 && bytes > 0; runs--) {
        uint16_t place;
        input_take(from, &place, sizeof place);
        size_t offset = place % bytes;
        size_t length = 1 + (size_t)input_choice(from, 128);
        input_take(from, (char *)message + offset, MIN(length, bytes - offset));
    }
}

char *input_text(input *from)
{
    size_t length = from->left ? strnlen((const char *)from->data, from->left) : 0;
    char *text = malloc(length + 1);
    promise(text);
    input_take(from, text, length + 1);
    return text;
}

void *exact_copy(const void *data, size_t bytes)
{
    void *copy = malloc(MAX(bytes, 1));
    promise(copy);
    return bytes ? memcpy(copy, data, bytes) : copy;
}
