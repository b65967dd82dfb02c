cmake_minimum_required(VERSION 3.21)
project(jgraph LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import jaxlib; print(jaxlib.__path__[0])"
  OUTPUT_VARIABLE jaxlib OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

# library.py computes the same digest, to notice a library built from other sources.
set(cpu "${PROJECT_SOURCE_DIR}/jgraph/kernels/cpu")
set(cuda "${PROJECT_SOURCE_DIR}/jgraph/kernels/cuda")
file(GLOB sources "${cpu}/*.cc" "${cpu}/*.h" "${cuda}/*.cc" "${cuda}/*.cu" "${cuda}/*.h")
foreach(source IN LISTS sources)
  file(SHA256 "${source}" one)
  string(APPEND digests "${one}")
endforeach()
string(SHA256 digest "${digests}")

function(add_handlers name)
  add_library(${name} MODULE ${ARGN})
  target_include_directories(${name} SYSTEM PRIVATE "${jaxlib}/include")
  target_compile_definitions(${name} PRIVATE JGRAPH_DIGEST="${digest}")
  set_target_properties(${name} PROPERTIES PREFIX "lib" SUFFIX ".so")
  install(TARGETS ${name} LIBRARY DESTINATION jgraph/kernels)
endfunction()

add_handlers(jgraph_cpu "${cpu}/handlers.cc" "${cpu}/neighbors.cc" "${cpu}/sampler.cc")

# The row loops are compiled once for each instruction set. handlers.cc picks one when it runs.
function(add_instruction_set name)
  add_library(${name} OBJECT "${cpu}/loops.cc")
  target_compile_definitions(${name} PRIVATE JGRAPH_ISA=${name})
  target_compile_options(${name} PRIVATE -Wall ${ARGN})
  target_link_libraries(jgraph_cpu PRIVATE ${name})
endfunction()

add_instruction_set(plain)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_instruction_set(avx2 -mavx2 -mfma -mbmi)
  add_instruction_set(avx512 -mavx512f -mavx512bw -mavx512vl -mavx512dq -mfma -mbmi)
  target_compile_definitions(jgraph_cpu PRIVATE JGRAPH_X86)
endif()

# This needs no CUDA: NVRTC compiles kernels.cu on first use, and the driver is opened at run time.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_handlers(jgraph_cuda "${cuda}/handlers.cc" "${cuda}/launch.cc")
  target_link_libraries(jgraph_cuda PRIVATE ${CMAKE_DL_LIBS})
endif()
