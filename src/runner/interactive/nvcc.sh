#!/bin/sh
# Put here by `cudaimg run`: unless told which GPU to compile for, nvcc compiles for those attached.
real=@REAL@
flags='@FLAGS@'
set -f
for word in "$@" ${NVCC_PREPEND_FLAGS-} ${NVCC_APPEND_FLAGS-}; do
  case $word in
    -arch | -arch=* | --gpu-architecture* | -gencode* | --generate-code* | -code | -code=* | --gpu-code* | \
      -ptx | --ptx | -optix-ir | --optix-ir | -code-ls | -arch-ls | --list-gpu-*)
      exec "$real" "$@"
      ;;
    # nvcc refuses -gencode beside these options.
    -cubin | --cubin | -dlto | --dlink-time-opt | -lto | --lto) flags=-arch=@OLDEST@ ;;
  esac
done
# shellcheck disable=SC2086 # These are several words.
exec "$real" $flags "$@"
