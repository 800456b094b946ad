#!/bin/sh
# Stands in for find in a builder, since makefiles link objects in the order of its output.
library=/tmp/cudaimg-same-order.so
[ -e $library ] || { /usr/bin/gcc -shared -fPIC -o $library.$$ /cudaimg/same-order.c -ldl && mv $library.$$ $library; } || exit
LD_PRELOAD="$library ${LD_PRELOAD-}" exec '@REAL@' "$@"
