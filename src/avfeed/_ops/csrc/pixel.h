/* The picture kernels. They trust their arguments: pixel_module.c checks them. */
#ifndef AVFEED_PIXEL_H
#define AVFEED_PIXEL_H

#include "common.h"

/* Black's level, then the conversion's factors in 1/8192ths. */
typedef struct {
    int16_t black, gain, v_red, u_green, v_green, u_blue;
} avfeed_factors;

/* One row of YUV to three rows of levels. With `halved`, two pixels share each chroma sample. */
void avfeed_yuv_row(const uint8_t *y, const uint8_t *u, const uint8_t *v, int halved, const avfeed_factors *factors,
                    uint8_t *const rgb[3], ptrdiff_t width);

/* Levels to -1..1 in `out`, and times `mask` in `masked` unless that is NULL. Call avfeed_finish_stores afterwards. */
void avfeed_normalise_row(const uint8_t *levels, float *out, float *masked, const float *mask, ptrdiff_t width);

/* Make the stores that went past the cache visible to other threads. */
void avfeed_finish_stores(void);

/* Levels drawn towards mid grey by `mask`. */
void avfeed_mask_row(const uint8_t *levels, uint8_t *masked, const float *mask, ptrdiff_t width);

/* One row of RGBRGB... to three rows. */
void avfeed_split_row(const uint8_t *pixels, uint8_t *const rgb[3], ptrdiff_t width, int flip);

/* Output i of an axis is the sum over t < width of weights[i * width + t] * input[first[i] + t]. */
typedef struct {
    const int32_t *first;
    const float *weights;
    ptrdiff_t count, width;
} avfeed_taps;

/* Resize one plane. Returns -1 if out of memory. */
int avfeed_resize(const uint8_t *in, ptrdiff_t in_stride, uint8_t *out, ptrdiff_t out_stride, const avfeed_taps *rows,
                  const avfeed_taps *columns);

#endif
