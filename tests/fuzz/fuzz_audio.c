/* Feeds damaged copies of sample files to the WAV and FLAC decoders. Build it with the sanitizers.
 *
 * usage: fuzz_audio SEED ROUNDS FILE...      It prints how many copies each of the two accepted.
 *
 * Beside what the sanitizers catch, it fails if the two instruction sets disagree or a WAV's samples leave the file.
 */
#include "flac.h"
#include "fuzzing.h"
#include "wav.h"

enum { MAX_SAMPLES = 1 << 17 /* of all channels */ };

static long wavs, flacs;

/* Anywhere; in the file's header; or just after a sync code, where a byte steers the most. */
static size_t choose_place(const uint8_t *data, size_t size) {
    size_t at = below(size), way = below(3);
    if (way == 0) return below(size < 96 ? size : 96);
    while (way == 1 && at + 1 < size && !(data[at] == 0xFF && data[at + 1] == 0xF8)) at++;
    return way == 1 ? (at + below(32)) % size : at;
}

static void repair(uint8_t *data, size_t size) {}

/* Decodes a random range in a random way, with each instruction set. One of `wav` and `flac` is NULL. */
static int try_decoding(const avfeed_source *source, const avfeed_wav *wav, const avfeed_flac *flac) {
    uint64_t total = wav ? wav->num_samples : flac->num_samples, channels = wav ? wav->channels : flac->channels;
    uint64_t start = below(2) ? 0 : below(total), count = total - start;
    if (count > MAX_SAMPLES / channels) count = MAX_SAMPLES / channels;
    if (count && below(2)) count = 1 + below(count);
    int as_pcm = flac && channels == 1 && flac->bits <= 16 && below(2);
    int channel = below(3) ? (below(2) ? AVFEED_ALL : AVFEED_MEAN) : (int)below(channels);
    size_t stride = count + below(3), floats = channel == AVFEED_ALL ? (channels - 1) * stride + count : count;
    size_t size = as_pcm ? count * sizeof(int16_t) : floats * sizeof(float);
    void *out[2];
    int ok[2];
    for (int i = 0; i < 2; i++) {
        use_avx2(i);
        out[i] = memset(malloc(size), i, size);
        avfeed_sink sink = {out[i], stride, channel};
        ok[i] = as_pcm ? avfeed_flac_decode(source, flac, start, count, out[i])
                : flac ? avfeed_flac_decode_floats(source, flac, start, count, sink)
                       : avfeed_wav_decode_floats(source, wav, start, count, sink);
    }
    require(ok[0] == ok[1], "both decoders accept the same");
    size_t width = as_pcm ? sizeof(int16_t) : sizeof(float);
    for (size_t at = 0; ok[0] && at < size; at += stride * width) {
        const uint8_t *first = (uint8_t *)out[0] + at, *second = (uint8_t *)out[1] + at;
        require(!memcmp(first, second, count * width), "both decoders give the same");
        for (size_t gap = count * width; gap < stride * width && at + gap < size; gap++)
            require(first[gap] == 0 && second[gap] == 1, "the gaps between channels are left alone");
    }
    free(out[0]);
    free(out[1]);
    return ok[0];
}

static int try_wav(const avfeed_source *source) {
    avfeed_wav wav;
    if (!avfeed_wav_parse(source, &wav)) return 0;
    require(wav.data_offset + wav.num_samples * wav.channels * wav.bits / 8 <= source->size, "samples in the file");
    return try_decoding(source, &wav, NULL);
}

static int try_flac(const avfeed_source *source) {
    avfeed_flac flac;
    return avfeed_flac_parse(source, &flac) && try_decoding(source, NULL, &flac);
}

static void try_file(const avfeed_source *source) {
    wavs += try_wav(source);
    flacs += try_flac(source);
}

int main(int argc, char **argv) {
    fuzz(argc, argv);
    printf("%ld %ld\n", wavs, flacs);
    return 0;
}
