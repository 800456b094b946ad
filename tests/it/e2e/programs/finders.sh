# Lets each build system find the toolkit, with no variable but the system's own PATH.
# The arguments are the version and the build systems.
version=$1
shift
bare() { env -i PATH=/usr/local/bin:/usr/bin:/bin HOME=/tmp "$@"; }
mkdir /tmp/project && cd /tmp/project
printf '__global__ void k() {}\nint main() { k<<<1, 1>>>(); }\n' >k.cu
printf '#include <cuda_runtime_api.h>\nint main() { int v; return cudaRuntimeGetVersion(&v); }\n' >host.c

cat >CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.25)
project(p C CUDA)
find_package(CUDAToolkit $version REQUIRED)
add_executable(k k.cu)
add_executable(host host.c)
target_link_libraries(host CUDA::cudart_static CUDA::cuda_driver)
END
echo "project('p', 'c', 'cpp', 'cuda')
executable('k', 'k.cu')
executable('host', 'host.c', dependencies: dependency('cuda', modules: ['cudart']))" >meson.build

for finder; do
  case $finder in
  cmake)
    bare cmake -S . -B cmake
    bare cmake --build cmake
    ;;
  meson)
    bare meson setup meson
    bare ninja -C meson
    ;;
  pkg-config)
    # shellcheck disable=SC2046
    bare cc host.c $(bare pkg-config --cflags --libs "cudart-$version")
    bare ./a.out
    ;;
  clang) bare clang -v 2>&1 | grep 'Found CUDA installation: /usr/local/cuda' ;;
  zsh) env -i /bin/zsh -lc 'nvcc --version' | grep "release $version" ;;
  *) exit 2 ;;
  esac >&2
  echo "$finder"
done

cuda=/usr/local/cuda
printf '#include <cuda.h>\nint start(void) { return cuInit(0); }\n' >start.c
bare cc -shared -fPIC start.c -o libstart.so -I$cuda/targets/x86_64-linux/include -L$cuda/lib64/stubs -lcuda
echo 'int start(void); int main() { return start(); }' >main.c
bare cc main.c -L. -lstart -Wl,-rpath-link,$cuda/lib64/stubs
LD_LIBRARY_PATH=$LD_LIBRARY_PATH:. ldd a.out | grep -q 'libcuda.so.1 => not found'
echo stubs
