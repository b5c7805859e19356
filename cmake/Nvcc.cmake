# Sets NVCC to the first nvcc that compiles a trial file, or else WHY_NO_CUDA, and compiles kernels.
# CMake's own CUDA language does not know the layout of NVIDIA's Python packages.

get_filename_component(CUDA_SOURCES "${CMAKE_CURRENT_LIST_DIR}/../csrc" ABSOLUTE)
# nvcc's objects and the host compiler's exchange standard containers, so they need the same ABI.
separate_arguments(ABI_FLAGS UNIX_COMMAND "${CMAKE_CXX_FLAGS}")
list(FILTER ABI_FLAGS INCLUDE REGEX "^-(stdlib=|D_GLIBCXX_(USE_CXX11_ABI|DEBUG))")
list(TRANSFORM ABI_FLAGS PREPEND "-Xcompiler=")
set(NVCC_FLAGS -O3 -std=c++17 ${ABI_FLAGS} ${FHE_CUDA_FLAGS} -ccbin "${CMAKE_CXX_COMPILER}"
               -Xcompiler=-fPIC,-fvisibility=hidden "-I${CUDA_SOURCES}")

# Sets `driver`, and `cards` to their architectures. Both are empty on a machine with no GPU.
function(find_cards)
  find_program(smi nvidia-smi NO_CACHE PATHS /usr/lib/wsl/lib)
  execute_process(COMMAND "${smi}" --query-gpu=driver_version,compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE rows ERROR_QUIET TIMEOUT 60)
  string(REGEX MATCH "^[0-9]+" driver "${rows}")
  string(REGEX MATCHALL ", [0-9]+\\.[0-9]" cards "${rows}")
  list(TRANSFORM cards REPLACE "[^0-9]" "")
  set(driver "${driver}" PARENT_SCOPE)
  set(cards "${cards}" PARENT_SCOPE)
endfunction()

# The build environment's own comes first. A driver before 580 runs only what CUDA 12 builds.
function(list_compilers result)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import sys; print(*sys.path, sep=';', end='')"
    OUTPUT_VARIABLE folders)
  list(TRANSFORM folders APPEND "/nvidia/cu13/bin")
  cmake_path(CONVERT "$ENV{PATH}" TO_CMAKE_PATH_LIST path)
  file(GLOB toolkits /usr/local/cuda*/bin)
  foreach(folder IN LISTS folders ITEMS "$ENV{CUDA_HOME}/bin" ${path} ${toolkits})
    execute_process(COMMAND "${folder}/nvcc" --version OUTPUT_VARIABLE version ERROR_QUIET)
    if(NOT version MATCHES "release ([0-9]+)")
      continue()
    elseif(driver AND driver LESS 580 AND CMAKE_MATCH_1 GREATER 12)
      list(APPEND too_new "${folder}/nvcc")
    else()
      list(APPEND suitable "${folder}/nvcc")
    endif()
  endforeach()
  list(APPEND suitable ${too_new})
  list(REMOVE_DUPLICATES suitable)
  set(${result} "${suitable}" PARENT_SCOPE)
endfunction()

# `native` stands for the cards here that the other entries give no machine code. Cards that are
# left without compile PTX: the oldest entry's, or if they can, the newest's.
function(list_targets result nvcc)
  set(wanted ${FHE_CUDA_ARCHITECTURES})
  list(REMOVE_ITEM wanted native)
  if("native" IN_LIST FHE_CUDA_ARCHITECTURES)
    execute_process(COMMAND "${nvcc}" --list-gpu-code OUTPUT_VARIABLE known ERROR_QUIET)
    foreach(card IN LISTS cards)
      string(REGEX REPLACE "(.)$" "[0-\\1]" serving "${card}")
      if(card GREATER_EQUAL 75 AND known MATCHES "sm_${card}\n"
         AND NOT ";${wanted};" MATCHES ";${serving}a?;")
        list(APPEND wanted ${card})
      endif()
    endforeach()
  endif()
  if(NOT wanted)
    set(wanted 75 80 90a)
  endif()
  list(SORT wanted COMPARE NATURAL)
  list(TRANSFORM wanted REPLACE ".+" "-gencode=arch=compute_\\0,code=sm_\\0" OUTPUT_VARIABLE targets)
  list(GET wanted 0 -1 ends)
  list(TRANSFORM ends REPLACE "([0-9]+).*" "-gencode=arch=compute_\\1,code=compute_\\1")
  list(APPEND targets ${ends})
  list(REMOVE_DUPLICATES targets)
  set(${result} ${targets} PARENT_SCOPE)
endfunction()

# The trial has the runtime's calls, and the headers that the kernels share.
function(choose_nvcc)
  set(NVCC "" PARENT_SCOPE)
  if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
    set(WHY_NO_CUDA "the CUDA kernels are built only on Linux" PARENT_SCOPE)
    return()
  endif()
  find_cards()
  set(compilers "${FHE_NVCC}")
  if(NOT compilers)
    list_compilers(compilers)
  endif()
  set(failures "")
  foreach(nvcc IN LISTS compilers)
    list_targets(targets "${nvcc}")
    execute_process(
      COMMAND "${nvcc}" ${NVCC_FLAGS} ${targets} -include cuda/kernels.hpp
              -c "${CUDA_SOURCES}/cuda/device.cu" -o "${PROJECT_BINARY_DIR}/trial.o"
      RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
    # nvcc may be a wrapper script, so ask it where its toolkit is.
    execute_process(COMMAND "${nvcc}" --dryrun -ccbin "${CMAKE_CXX_COMPILER}" -c x.cu
                    OUTPUT_QUIET ERROR_VARIABLE settings)
    string(REGEX MATCHALL "(TOP=|-L)[^\"\n]*" places "${settings}")
    list(TRANSFORM places REPLACE "^(TOP=|-L)" "")
    unset(runtime)
    find_library(runtime cudart_static NO_CACHE HINTS ${places} PATH_SUFFIXES lib64 lib)
    if(status EQUAL 0 AND runtime)
      message(STATUS "Compiling CUDA with ${nvcc} ${targets}")
      set(NVCC "${nvcc}" PARENT_SCOPE)
      set(NVCC_TARGETS ${targets} PARENT_SCOPE)
      set(CUDART "${runtime}" PARENT_SCOPE)
      return()
    elseif(status EQUAL 0)
      set(cause "its toolkit has no libcudart_static.a")
    elseif(output MATCHES "[^\n]*(error|fatal)[^\n]*")
      set(cause "${CMAKE_MATCH_0}")
    else()
      string(STRIP "${status} ${output}" cause)
    endif()
    string(APPEND failures "\n  ${nvcc}: ${cause}")
  endforeach()
  if(compilers)
    set(host "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
    set(why "no nvcc could compile with ${host} and this system's headers:${failures}\n")
    string(APPEND why "Reinstall with another compiler in CXX, or another toolkit in CUDA_HOME")
  else()
    set(why "no nvcc was found. Reinstall with pip's build isolation, or set CUDA_HOME")
  endif()
  set(WHY_NO_CUDA "${why}" PARENT_SCOPE)
endfunction()

function(compile_cuda result)
  foreach(name IN LISTS ARGN)
    set(source "${CUDA_SOURCES}/cuda/${name}.cu")
    set(object "${PROJECT_BINARY_DIR}/${name}.o")
    add_custom_command(
      OUTPUT "${object}"
      COMMAND "${NVCC}" ${NVCC_FLAGS} ${NVCC_TARGETS} --threads 0 -MD -MF "${object}.d"
              -c "${source}" -o "${object}"
      DEPENDS "${source}"
      DEPFILE "${object}.d"
      VERBATIM)
    list(APPEND objects "${object}")
  endforeach()
  set(${result} ${objects} PARENT_SCOPE)
endfunction()

choose_nvcc()
