#include "audio_index.h"

#include <stdlib.h>

void avfeed_index_set_format(avfeed_audio_index *index, int codec, uint32_t sample_rate, uint32_t channels) {
    index->format.codec = codec;
    index->format.sample_rate = sample_rate;
    index->format.channels = channels;
    index->format.layout = channels == 1 ? "mono" : "stereo";
}

static int grow(avfeed_audio_index *index) {
    size_t capacity = index->capacity ? 2 * index->capacity : 512;
    int64_t *table = malloc(AVFEED_COLUMNS * capacity * sizeof *table);
    if (!table) return 0;
    for (int column = 0; index->packets && column < AVFEED_COLUMNS; column++)
        memcpy(table + column * capacity, index_column(index, column), index->packets * sizeof *table);
    free(index->table);
    index->table = table;
    index->capacity = capacity;
    return 1;
}

int avfeed_index_append(avfeed_audio_index *index, int64_t offset, int64_t size, int64_t count) {
    if (index->packets == index->capacity && !grow(index)) return 0;
    int64_t row[AVFEED_COLUMNS] = {offset, size, index->num_samples, count, index->num_samples + count};
    for (int column = 0; column < AVFEED_COLUMNS; column++) index_column(index, column)[index->packets] = row[column];
    index->packets++;
    index->num_samples += count;
    return 1;
}

int avfeed_index_trim(avfeed_audio_index *index, int64_t priming, int64_t padding) {
    for (size_t i = 0; i < index->packets; i++) {
        index_column(index, AVFEED_POSITION)[i] -= priming;
        index_column(index, AVFEED_REACH)[i] -= priming;
    }
    index->num_samples -= priming + padding;
    return index->num_samples > 0;
}

void avfeed_index_free(avfeed_audio_index *index) {
    free(index->table);
    free(index->spill);
    *index = (avfeed_audio_index){0};
}

uint32_t avfeed_aac_rate(unsigned code) {
    static const uint32_t rates[16] = {96000, 88200, 64000, 48000, 44100, 32000, 24000,
                                       22050, 16000, 12000, 11025, 8000,  7350};
    return rates[code & 15];
}
