# Sets LIBRARIES to the flags for each of these that the image has. A program keeps only those that it calls.
cuda=${CUDA_HOME:-/usr/local/cuda}
LIBRARIES='-Xlinker --as-needed'
for name in cublas cublasLt cufft cufftw curand cusolver cusolverMg cusparse cusparseLt cutensor cudnn nccl \
  npp nppc nppi nppial nppicc nppidei nppif nppig nppim nppist nppisu nppitc npps nvjpeg cufile cupti \
  nvrtc nvJitLink nvfatbin nvToolsExt OpenCL cuda nvidia-ml glut GLU GL; do
  for folder in "$cuda"/lib64 "$cuda"/lib "$cuda"/lib64/stubs "$cuda"/lib/stubs /usr/lib/*-linux-gnu; do
    if [ -e "$folder/lib$name.so" ]; then
      LIBRARIES="$LIBRARIES -L$folder -l$name"
      break
    fi
  done
done
