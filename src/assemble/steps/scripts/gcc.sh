#!/bin/sh
# Stands in for gcc during a step: caches objects, and keeps this machine's processor out of them.
case $* in *=native*)
  for word do
    shift
    case $word in -march=native | -mtune=native | -mcpu=native) continue ;; esac
    set -- "$@" "$word"
  done
  ;;
esac
ccache='@CCACHE@'
if [ -z "$ccache" ] || [ "${CUDAIMG_IN_NVCC-}" ]; then
  exec '@REAL@' "$@"
fi
export CCACHE_DIR=/cudaimg/cache CCACHE_COMPILERCHECK=string:@CACHE_KEY@ CCACHE_COMPILERTYPE=gcc
exec "$ccache" '@REAL@' "$@"
