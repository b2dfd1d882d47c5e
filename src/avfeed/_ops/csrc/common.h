/* What every kernel shares. It includes nothing of Python's, so that parsers can be built alone for fuzzing. */
#ifndef AVFEED_COMMON_H
#define AVFEED_COMMON_H

#include <stddef.h>
#include <stdint.h>

#if defined(__x86_64__)
#define AVFEED_X86 1
#define AVFEED_AVX2 __attribute__((target("avx2,fma,bmi,bmi2,lzcnt,pclmul")))
#define AVFEED_AVX512 __attribute__((target("avx512f,avx512dq,avx512vl,avx2,fma,bmi,bmi2,lzcnt,pclmul")))
#endif

#define AVFEED_INLINE static inline __attribute__((always_inline))

/* Non-zero when functions marked AVFEED_AVX2, or AVFEED_AVX512, may run. */
extern int avfeed_avx2, avfeed_avx512;

#endif
