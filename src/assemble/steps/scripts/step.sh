#!/bin/sh
# Runs a step's command with stand-ins in place of the compilers, since makefiles call those by their paths.
set -e
while read -r tool; do
  mv "$tool" "$tool.real"
  cp "/cudaimg/stand-ins$tool" "$tool"
done </cudaimg/stand-ins.txt

"$@"

while read -r tool; do
  # A step in the image may have upgraded or removed the compiler.
  if [ -f "$tool" ] && [ "$(sha256sum <"$tool")" = "$(sha256sum <"/cudaimg/stand-ins$tool")" ]; then
    mv "$tool.real" "$tool"
  else
    rm -f "$tool.real"
  fi
done </cudaimg/stand-ins.txt
