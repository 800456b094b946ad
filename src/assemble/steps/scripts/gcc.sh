#!/bin/sh
# Stands in for gcc during a step: caches objects, and keeps this machine's processor and the clock out of them.
case $* in *=native*)
  for word do
    shift
    case $word in -march=native | -mtune=native | -mcpu=native) continue ;; esac
    set -- "$@" "$word"
  done
  ;;
esac
# These options put a random number into objects. A seed that the command names comes later, and wins.
case $* in *-flto* | *-coverage* | *-fprofile-*)
  set -- "-frandom-seed=0x$(printf '%s\n' "$PWD" "$@" | sha256sum | cut -c-15)" "$@"
  ;;
esac
ccache='@CCACHE@'
if [ -z "$ccache" ] || [ "${CUDAIMG_IN_NVCC-}" ]; then
  exec '@REAL@' "$@"
fi
export CCACHE_DIR=/cudaimg/cache CCACHE_COMPILERCHECK=string:@CACHE_KEY@ CCACHE_COMPILERTYPE=gcc
exec "$ccache" '@REAL@' "$@"
