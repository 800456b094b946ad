# A project that asks for 3.25 makes the CMake of Debian 12 look for nvToolsExt, which CUDA 13 no longer has.
cmake_minimum_required(VERSION 3.25)
project(found_with_no_hints CXX)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

add_executable(kernel kernel.cu)
target_link_libraries(kernel CUDA::cudart CUDA::cublas CUDA::cufft CUDA::nvrtc)
add_executable(driver driver.c)
set_source_files_properties(driver.c PROPERTIES LANGUAGE CXX)
target_link_libraries(driver CUDA::cuda_driver CUDA::nvml)

enable_testing()
add_test(NAME kernel COMMAND kernel "The project's compiler is ${CMAKE_CUDA_COMPILER_ID} ${CMAKE_CUDA_COMPILER_VERSION}")
