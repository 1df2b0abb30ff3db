/* Takes libFuzzer's place in an ordinary build: runs a target on each file that it is given. */
#include <stdio.h>
#include <stdlib.h>

#include "fuzz/input.h"

#define INPUT_MAX (1 << 20)

int main(int argc, char **argv)
{
    static uint8_t contents[INPUT_MAX];
    promise(argc > 1);
    for (int i = 1; i < argc; i++) {
        fprintf(stderr, "%s\n", argv[i]);
        FILE *file = fopen(argv[i], "rbe");
        promise(file);
        size_t size = fread(contents, 1, sizeof contents, file);
        promise(feof(file) && fclose(file) == 0);
        uint8_t *data = exact_copy(contents, size);
        LLVMFuzzerTestOneInput(data, size);
        free(data);
    }
    return EXIT_SUCCESS;
}
