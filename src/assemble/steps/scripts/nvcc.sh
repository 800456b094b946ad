#!/bin/sh
# Stands in for nvcc during a step: adds the recipe's architectures, and makes the output reproducible.
set -f
# nvcc looks for its helpers beside the path that it was called by.
real=$0.real
[ -e "$real" ] || real=$(readlink -f "$0").real
flags='@FLAGS@' ccache='@CCACHE@' previous='' writes_dependencies='' compiles=''

for word do
  shift
  case $previous in
    -X*=* | --*-options=*) ;;
    -X* | --*-options) previous='' && set -- "$@" "$word" && continue ;;
    -arch | --gpu-architecture) word=-arch=$word ;;
  esac
  previous=$word
  case $word in
    # A step has no card to ask.
    -arch | --gpu-architecture | -arch=native | --gpu-architecture=native) continue ;;
    -c | -dc) compiles=yes ;;
    -keep | --keep | -save-temps | --save-temps | -dryrun | --dryrun | -v | --verbose) ccache='' ;;
    -MD | -MMD | --generate-dependencies-with-compile | --generate-nonsystem-dependencies-with-compile)
      word=-MD writes_dependencies=yes
      ;;
    --dependency-output) word=-MF ;;
  esac
  set -- "$@" "$word"
done

for word in "$@" ${NVCC_PREPEND_FLAGS-} ${NVCC_APPEND_FLAGS-}; do
  case $word in
    -arch | -arch=* | --gpu-architecture* | -gencode* | --generate-code* | -code | -code=* | --gpu-code* | \
      -code-ls | -arch-ls | --list-gpu-* | *CMakeCUDACompilerId.cu)
      flags='' && break
      ;;
    # nvcc takes only one architecture beside these options.
    -ptx | --ptx | -cubin | --cubin | -optix-ir | --optix-ir | -dlto | --dlink-time-opt | -lto | --lto | \
      -E | --preprocess | -M | -MM | --generate-dependencies | --generate-nonsystem-dependencies)
      flags=-arch=@OLDEST@
      ;;
  esac
done
# shellcheck disable=SC2086 # These are several words.
set -- $flags "$@"

# Objects hold the names of temporary files, which nvcc makes of TMPDIR and its process number.
# Here each command has a folder of its own, and a library gives every process the same number.
command=$(printf '%s\n' "$PWD" "$@" "${NVCC_PREPEND_FLAGS-}" "${NVCC_APPEND_FLAGS-}" | sha256sum | cut -c-32)
export TMPDIR="/tmp/nvcc-$command"
mkdir -p "$TMPDIR"
if [ "$ccache" ] && [ "$compiles" ]; then
  # ccache would judge by `nvcc -E`, which leaves out host-only code, so it is given the list of files instead.
  [ "$writes_dependencies" ] || set -- "$@" -MD -MF "$TMPDIR/files.d"
  export CCACHE_DIR=/cudaimg/cache CCACHE_DEPEND=1 CCACHE_COMPILERTYPE=nvcc
  export CCACHE_COMPILERCHECK="string:@CACHE_KEY@ $command ${NVCC_CCBIN-} $PATH"
  set -- "$ccache" "$real" "$@"
else
  set -- "$real" "$@"
fi
library=/tmp/cudaimg-same-run.so
[ -e $library ] || { gcc -shared -fPIC -o $library.$$ /cudaimg/same-run.c && mv $library.$$ $library; }
# New releases bring jemalloc, which by default places blocks by the clock, the cores and a random offset.
export MALLOC_CONF=narenas:1,dirty_decay_ms:-1,cache_oblivious:false
exec flock "$TMPDIR" env CUDAIMG_IN_NVCC=1 LD_PRELOAD="/cudaimg/same-pid.so $library ${LD_PRELOAD-}" "$@"
