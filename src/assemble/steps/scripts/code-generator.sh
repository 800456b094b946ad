#!/bin/sh
# Stands in for cicc, ptxas and nvlink, whose output depends on threads, memory addresses and the times of files.
set -e
# Triton and JAX call these programs too, in images that may have no gcc.
[ "${CUDAIMG_IN_NVCC-}" ] || exec '@REAL@' "$@"

previous=''
for word do
  shift
  case $previous in -split-compile | -split-compile-extended) word=1 ;; esac
  previous=$word
  set -- "$@" "$word"
done

library=/tmp/cudaimg-same-run.so
flock /cudaimg/same-run.c sh -c "[ -e $library ] || gcc -shared -fPIC -o $library /cudaimg/same-run.c"
# New releases bring jemalloc, which by default places blocks by the clock, the cores and a random offset.
export MALLOC_CONF=narenas:1,dirty_decay_ms:-1,cache_oblivious:false
# A release without jemalloc uses glibc's allocator, which these settings keep to the program's break.
export MALLOC_ARENA_MAX=1 MALLOC_MMAP_MAX_=0
export LD_PRELOAD="$library ${LD_PRELOAD-}"
exec '@REAL@' "$@"
