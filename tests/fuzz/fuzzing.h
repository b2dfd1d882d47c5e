/* What the fuzzers of audio files share: damaging copies of the files, and handing each over as a source.
 *
 * usage: FUZZER SEED ROUNDS FILE...
 */
#include <stdio.h>
#include <stdlib.h>

#include "source.h"

enum { MAX_FILE = 1 << 20 };

/* Each fuzzer defines these. */
static size_t choose_place(const uint8_t *data, size_t size);
static void try_file(const avfeed_source *source);
static void repair(uint8_t *data, size_t size); /* a checksum, which would hide all that lies behind it */

int avfeed_avx2;
static uint64_t state;

static uint64_t below(uint64_t bound) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return bound ? (state >> 24) % bound : 0;
}

static void require(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "failed: %s\n", what);
    abort();
}

static int read_memory(void *context, uint64_t offset, void *into, size_t count) {
    memcpy(into, (uint8_t *)context + offset, count);
    return 1;
}

static size_t mutate(uint8_t *data, size_t size) {
    for (uint64_t edits = below(4); edits && size; edits--) {
        size_t at = choose_place(data, size), length = 1 + below(below(2) ? 4 : 600), from = below(size);
        if (length > size - at) length = size - at;
        switch (below(7)) {
            case 0: size = at; break;
            case 1: memset(data + at, below(2) ? 0 : 0xFF, length); break;
            case 2: memmove(data + at, data + from, length < size - from ? length : size - from); break;
            case 3: memmove(data + at, data + at + length, size - at - length), size -= length; break;
            case 4: data[at] = (uint8_t)below(256); break;
            default: data[at] ^= (uint8_t)(1 << below(8));
        }
    }
    return size;
}

static void use_avx2(int wanted) {
#ifdef AVFEED_X86
    avfeed_avx2 = wanted && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
#endif
}

static void fuzz(int argc, char **argv) {
    static uint8_t original[MAX_FILE], changed[MAX_FILE];
    require(argc > 3, "usage: FUZZER SEED ROUNDS FILE...");
    state = strtoull(argv[1], NULL, 10);
    for (int i = 3; i < argc; i++) {
        FILE *file = fopen(argv[i], "rb");
        require(file != NULL, argv[i]);
        size_t whole = fread(original, 1, MAX_FILE, file);
        fclose(file);
        for (long round = atol(argv[2]); round > 0; round--) {
            size_t size = mutate(memcpy(changed, original, whole), whole), head_size = below(2) ? size : below(size);
            repair(changed, size);
            /* Blocks of the exact size, so that a byte too many is caught. */
            uint8_t *data = memcpy(malloc(size), changed, size), *head = memcpy(malloc(head_size), changed, head_size);
            avfeed_source source = {size, head, head_size, read_memory, data};
            try_file(&source);
            free(data);
            free(head);
        }
    }
}
