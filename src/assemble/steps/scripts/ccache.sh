#!/bin/sh
# Stands in for ccache during a step. The compilers are cached already, and nvcc is safe only with their settings.
case ${1--} in
  -*) CCACHE_DIR=/cudaimg/cache exec '@REAL@' "$@" ;;
  *) exec "$@" ;;
esac
