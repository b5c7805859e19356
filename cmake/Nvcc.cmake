# Finds nvcc, from the build environment's Python packages first, and compiles kernels with it.
# CMake's own CUDA language does not know the layout of those packages.

execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import sys; print(*sys.path, sep=';', end='')"
  OUTPUT_VARIABLE python_paths)
list(TRANSFORM python_paths APPEND "/nvidia/cu13/bin")
find_program(NVCC nvcc NO_CACHE HINTS ${python_paths} "$ENV{CUDA_HOME}/bin" PATHS /usr/local/cuda/bin)
if(NOT NVCC OR NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  set(NVCC "")
  return()
endif()

# nvcc may be a wrapper script, so ask it where its toolkit is.
execute_process(COMMAND "${NVCC}" --dryrun -c x.cu ERROR_VARIABLE settings)
string(REGEX MATCH "TOP=([^\n]*)" settings "${settings}")
find_library(CUDART cudart_static NO_CACHE REQUIRED HINTS "${CMAKE_MATCH_1}" PATH_SUFFIXES lib64 lib)
message(STATUS "Compiling CUDA for ${FHE_CUDA_ARCHITECTURES} with ${NVCC}")

function(compile_cuda result)
  list(GET FHE_CUDA_ARCHITECTURES 0 oldest)
  set(targets -gencode=arch=compute_${oldest},code=compute_${oldest})
  foreach(arch IN LISTS FHE_CUDA_ARCHITECTURES)
    list(APPEND targets -gencode=arch=compute_${arch},code=sm_${arch})
  endforeach()
  foreach(name IN LISTS ARGN)
    set(source "${PROJECT_SOURCE_DIR}/csrc/cuda/${name}.cu")
    set(object "${PROJECT_BINARY_DIR}/${name}.o")
    add_custom_command(
      OUTPUT "${object}"
      COMMAND "${NVCC}" -O3 -std=c++17 ${targets} ${FHE_CUDA_FLAGS} -ccbin "${CMAKE_CXX_COMPILER}"
              -Xcompiler=-fPIC,-fvisibility=hidden "-I${PROJECT_SOURCE_DIR}/csrc"
              -MD -MF "${object}.d" -c "${source}" -o "${object}"
      DEPENDS "${source}"
      DEPFILE "${object}.d"
      VERBATIM)
    list(APPEND objects "${object}")
  endforeach()
  set(${result} ${objects} PARENT_SCOPE)
endfunction()
