#!/bin/sh
# Put here by `cudaimg run`: says how to keep the packages that the apt with this process ID has installed.
recipe=@RECIPE@
names=$(tr '\0' '\n' <"/proc/$1/cmdline" | sed '1,/^install$/d; /^-[cot]$/,+1d' | grep -x '[a-z0-9][a-z0-9.+-]*' | paste -sd,)
[ -n "$names" ] || exit 0
echo "cudaimg: these packages last until the container ends. To keep them," >&2
if [ -n "$recipe" ]; then
  echo "  add \"$(echo "$names" | sed 's/,/", "/g')\" to \`packages\` in $recipe, and run: cudaimg lock $recipe" >&2
else
  echo "  run with --packages $names, or list them under \`packages\` in a recipe" >&2
fi
