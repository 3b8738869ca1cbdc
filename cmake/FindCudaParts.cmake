# Heddle needs cuda.h to build and ptxas to run, but neither nvcc nor libcuda. CudaParts_ROOT names a folder with
# include/cuda.h and bin/ptxas.
set(places ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda)
# tools/setup fills the hinted folder where it finds no toolkit. The second suffix is the layout of NVIDIA's wheels.
find_path(CudaParts_INCLUDE_DIR cuda.h HINTS ${PROJECT_BINARY_DIR}/cuda PATHS ${places}
          PATH_SUFFIXES include nvidia/cu13/include)
find_program(CudaParts_PTXAS ptxas HINTS ${CudaParts_INCLUDE_DIR}/../bin)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(CudaParts REQUIRED_VARS CudaParts_INCLUDE_DIR
  REASON_FAILURE_MESSAGE "cuda.h was not found. Install the CUDA toolkit, run tools/setup, or set CudaParts_ROOT.")
