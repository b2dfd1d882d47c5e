/* Reading a memory map whose file may be truncated, or replaced on NFS, at any moment. `file_module.c` has the code. */
#ifndef AVFEED_MAPPED_H
#define AVFEED_MAPPED_H

/* Makes sure that SIGBUS comes to us first. Call it with the GIL, once for each batch. */
void avfeed_watch_maps(void);

/* Calls `read(context)`. Returns 0 if that was abandoned at a page which its file no longer has.
   So `read` must hold no lock, and keep what it allocates in its context. */
int avfeed_read_mapped(void (*read)(void *context), void *context);

#endif
