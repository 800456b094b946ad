#!/bin/sh
# Stands in for cicc and nvlink, whose optimiser's code depends on its threads and on the addresses of its memory.
set -e
previous=''
for word do
  shift
  case $previous in -split-compile | -split-compile-extended) word=1 ;; esac
  previous=$word
  set -- "$@" "$word"
done

library=/tmp/cudaimg-same-heap.so
flock /cudaimg/same-heap.c sh -c "[ -e $library ] || gcc -shared -fPIC -o $library /cudaimg/same-heap.c"
# New releases bring jemalloc, which by default places blocks by the clock, the cores and a random offset.
export MALLOC_CONF=narenas:1,dirty_decay_ms:-1,cache_oblivious:false
# A release without jemalloc uses glibc's allocator, which these settings keep to the program's break.
export MALLOC_ARENA_MAX=1 MALLOC_MMAP_MAX_=0
export LD_PRELOAD="$library ${LD_PRELOAD-}"
exec '@REAL@' "$@"
