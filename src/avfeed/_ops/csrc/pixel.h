/* The pixel kernels. They trust their arguments: pixel_module.c checks them. */
#ifndef AVFEED_PIXEL_H
#define AVFEED_PIXEL_H

#include "common.h"

/* The black level, then the YUV to RGB coefficients in 1/8192ths. */
typedef struct {
    int16_t black, gain, v_red, u_green, v_green, u_blue;
} avfeed_factors;

/* One row of YUV to three rows of levels. With `halved`, two pixels share each chroma sample. */
void avfeed_yuv_row(const uint8_t *y, const uint8_t *u, const uint8_t *v, int halved, const avfeed_factors *factors,
                    uint8_t *const rgb[3], ptrdiff_t width);

/* Levels to -1..1 in `out`, and times `mask` in `masked` unless that is NULL. Call avfeed_finish_stores afterwards. */
void avfeed_normalise_row(const uint8_t *levels, float *out, float *masked, const float *mask, ptrdiff_t width);

/* Make the non-temporal stores visible to other threads. */
void avfeed_finish_stores(void);

/* Levels drawn towards mid grey by `mask`. */
void avfeed_mask_row(const uint8_t *levels, uint8_t *masked, const float *mask, ptrdiff_t width);

/* One row of RGBRGB... to three rows. */
void avfeed_split_row(const uint8_t *pixels, uint8_t *const rgb[3], ptrdiff_t width, int flip);

/* Mirror a row in place. */
void avfeed_flip_row(uint8_t *levels, ptrdiff_t width);

/* A channel's level becomes (level - offset) * gain. `table` holds that for all 256 levels, in the output's type. */
typedef struct {
    float offset, gain;
    const void *table;
    int bfloat16; /* whether floats of 2 bytes are bfloat16, and not float16 */
} avfeed_scale;

/* Levels to floats of `size` bytes (4 or 2), `step` bytes apart. Call avfeed_finish_stores afterwards. */
void avfeed_scale_row(const uint8_t *levels, char *out, ptrdiff_t step, avfeed_scale scale, int size, ptrdiff_t width);

/* The same from three rows to one of RGBRGB... */
void avfeed_scale_interleaved(const uint8_t *const rgb[3], char *out, const avfeed_scale scales[3], int size,
                              ptrdiff_t width);

/* An image of levels, with contiguous rows. */
typedef struct {
    uint8_t *data;
    int channels;
    ptrdiff_t height, width, channel_stride, row_stride;
} avfeed_planes;

AVFEED_INLINE uint8_t *avfeed_row(const avfeed_planes *planes, int channel, ptrdiff_t row) {
    return planes->data + channel * planes->channel_stride + row * planes->row_stride;
}

enum { AVFEED_BRIGHTNESS, AVFEED_CONTRAST, AVFEED_SATURATION, AVFEED_HUE, AVFEED_ADJUSTMENTS };

typedef struct {
    int kind;
    float factor;
} avfeed_adjustment;

/* Adjust one or three channels, by each kind at most once. `out` may be `in`. */
void avfeed_jitter(const avfeed_planes *in, const avfeed_planes *out, const avfeed_adjustment *adjustments, int steps);

/* The grey of three channels, into each channel of `out`, which may be `in`. */
void avfeed_grey(const avfeed_planes *in, const avfeed_planes *out);

/* Output i of an axis is the sum over t < width of weights[i * width + t] * input[first[i] + t]. */
typedef struct {
    const int32_t *first;
    const float *weights;
    ptrdiff_t count, width;
} avfeed_taps;

/* Fill a table of bicubic taps, from the last output to the first if `reverse`. Output i is centred on input
 * (skipped + i + 0.5) * scale, of `length` inputs, and has `width` taps. Returns -1 if out of memory. */
int avfeed_bicubic_taps(int32_t *first, float *weights, ptrdiff_t count, ptrdiff_t width, ptrdiff_t length, double scale,
                        double skipped, int reverse);

/* The inputs that a table reads: `*count` of them from the one returned. */
ptrdiff_t avfeed_taps_reach(const avfeed_taps *taps, ptrdiff_t *count);

/* Resize one plane. Returns -1 if out of memory. */
int avfeed_resize(const uint8_t *in, ptrdiff_t in_stride, uint8_t *out, ptrdiff_t out_stride, const avfeed_taps *rows,
                  const avfeed_taps *columns);

#endif
