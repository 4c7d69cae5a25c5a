# LibTorch is linked by hand: its own CMake package demands a CUDA toolkit even to use the CPU.
if(NOT EXISTS ${KVLENS_TORCH}/lib/libtorch_cpu.so)
  message(FATAL_ERROR "No LibTorch in KVLENS_TORCH='${KVLENS_TORCH}'. Set it, or build with ./run")
endif()

# Lets a target include LibTorch's headers.
function(kvlens_uses_torch target)
  target_include_directories(${target} SYSTEM PRIVATE ${KVLENS_TORCH}/include)
  # Those headers bring a copy of fmt, which must not link against the system's.
  target_compile_definitions(${target} PRIVATE FMT_HEADER_ONLY)
  target_link_libraries(${target} PRIVATE
    ${KVLENS_TORCH}/lib/libtorch_cpu.so ${KVLENS_TORCH}/lib/libc10.so)
endfunction()

kvlens_find_sources(./)
add_library(kvlens_torch STATIC ${sources})
kvlens_compile_by_folder(kvlens_torch)
kvlens_uses_torch(kvlens_torch)
target_link_libraries(kvlens_torch PUBLIC kvlens_model PRIVATE kvlens_model_kernels)
if(KVLENS_TORCH_CUDA)
  # Nothing names its symbols; loading it registers the CUDA kernels.
  target_link_libraries(kvlens_torch PRIVATE
    -Wl,--push-state,--no-as-needed ${KVLENS_TORCH}/lib/libtorch_cuda.so -Wl,--pop-state)
endif()
kvlens_warnings(kvlens_torch)
