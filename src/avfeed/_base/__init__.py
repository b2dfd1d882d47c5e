"""What every layer uses: errors, argument checks, wording, an LRU cache, timing, cores, Arrow, the parallel map."""
