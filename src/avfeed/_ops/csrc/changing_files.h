/* Reading files that may be overwritten, truncated, or replaced on NFS, at any moment. `file_module.c` has the code. */
#ifndef AVFEED_CHANGING_FILES_H
#define AVFEED_CHANGING_FILES_H

#include <sys/stat.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

static inline long long nanoseconds(struct timespec time) { return (long long)(time.tv_sec * 1000000000ull + time.tv_nsec); }

/* Makes sure that SIGBUS comes to us first. Call it with the GIL, once for each batch. */
void avfeed_watch_maps(void);

/* Calls `read(context)`. Returns 0 if that was abandoned at a page which its file no longer has.
   So `read` must hold no lock, and keep what it allocates in its context. */
int avfeed_read_mapped(void (*read)(void *context), void *context);

#endif
