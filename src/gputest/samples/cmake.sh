# Builds a user's CMake project, and writes the script that stands for its program.
# A cache that came with the folder names another machine's paths.
rm -f CMakeCache.txt
mkdir .build
(cd .build && cmake "-DCMAKE_CUDA_ARCHITECTURES=$CUDAARCHS" ..)
cmake --build .build
if (cd .build && ctest -N) | grep -q '^Total Tests: [1-9]'; then
  printf '#!/bin/sh\ncd .build && exec ctest --verbose\n' >.run
else
  # The project may put its programs anywhere, but they are newer than its sources.
  find . -name CMakeFiles -prune -o -type f -perm -100 -newer CMakeLists.txt \
    ! -name '*.so' ! -name '*.so.*' -print | sort >.programs
  [ -s .programs ] || { echo "error: the CMake project has no test and makes no program"; exit 1; }
  printf '#!/bin/sh\nwhile IFS= read -r program <&3; do "$program" || exit; done 3<.programs\n' >.run
fi
chmod +x .run
