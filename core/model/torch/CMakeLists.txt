# LibTorch is linked by hand: its own CMake package demands a CUDA toolkit even to use the CPU.
if(NOT EXISTS ${KVLENS_TORCH}/lib/libtorch_cpu.so)
  message(FATAL_ERROR "No LibTorch in KVLENS_TORCH='${KVLENS_TORCH}'. Set it, or build with ./run")
endif()

add_library(kvlens_forward STATIC
  attention.cpp
  decoder_block.cpp
  language_model.cpp
  mlp.cpp
  network.cpp
  operations.cpp
  quantizing_cache.cpp
  reading.cpp
  recording.cpp
  self_attention.cpp
  weights.cpp)
kvlens_compile_by_folder(kvlens_forward)
target_include_directories(kvlens_forward SYSTEM PRIVATE ${KVLENS_TORCH}/include)
# Those headers bring a copy of fmt, which must not link against the system's.
target_compile_definitions(kvlens_forward PRIVATE FMT_HEADER_ONLY)
target_link_libraries(kvlens_forward
  PUBLIC kvlens_core
  PRIVATE ${KVLENS_TORCH}/lib/libtorch_cpu.so ${KVLENS_TORCH}/lib/libc10.so)
if(KVLENS_CUDA AND EXISTS ${KVLENS_TORCH}/lib/libtorch_cuda.so)
  # Nothing names its symbols; loading it registers the CUDA kernels.
  target_link_libraries(kvlens_forward PRIVATE
    -Wl,--push-state,--no-as-needed ${KVLENS_TORCH}/lib/libtorch_cuda.so -Wl,--pop-state)
endif()
kvlens_warnings(kvlens_forward)
