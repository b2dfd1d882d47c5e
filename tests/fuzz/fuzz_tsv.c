/* Splits random near-tsvs, in buffers of the exact size so that any step outside is seen. Prints how many it took. */
#include <stdio.h>
#include <stdlib.h>

#include "tsv.h"

int main(void) {
    const char *pieces[] = {"a.wav\t16000\n", "b\t1\r\n", "c\t999999999999999999", "9", "\t", "\n", "\r", " ", "x"};
    long accepted = 0;
    srand(0);
    for (int round = 0; round < 100000; round++) {
        char line[256] = "";
        for (int count = 1 + rand() % 8; count--;) strcat(line, pieces[rand() % (rand() % 3 ? 2 : 9)]);
        size_t size = rand() % 2 ? strlen(line) : 1 + rand() % strlen(line), room = rand() % 10;
        uint8_t *data = memcpy(malloc(size), line, size), *text = malloc(size);
        int32_t *ends = malloc(room * sizeof *ends);
        int64_t *numbers = malloc(room * sizeof *numbers);
        accepted += tsv_split(data, data + size, text, ends, numbers, room) > 0;
        free(data), free(text), free(ends), free(numbers);
    }
    printf("%ld\n", accepted);
}
