# The forward pass's own CUDA kernels. They take raw pointers and never include LibTorch. Their
# callers can tell by KVLENS_MODEL_KERNELS whether they were built.
if(NOT KVLENS_CUDA)
  add_library(kvlens_model_kernels INTERFACE)
  return()
endif()
file(GLOB sources CONFIGURE_DEPENDS *.cu)
add_library(kvlens_model_kernels STATIC ${sources})
set_target_properties(kvlens_model_kernels PROPERTIES CUDA_STANDARD 20)
target_compile_options(kvlens_model_kernels PRIVATE -lineinfo)
# Weights must have the same bits as on the CPU.
set_source_files_properties(expand.cu PROPERTIES COMPILE_OPTIONS -fmad=false)
# These make 16-bit numbers, and each exponential would otherwise guard against denormals.
set_source_files_properties(around_scan.cu scan_in_chunks.cu PROPERTIES COMPILE_OPTIONS -ftz=true)
target_compile_definitions(kvlens_model_kernels INTERFACE KVLENS_MODEL_KERNELS)
target_link_libraries(kvlens_model_kernels PRIVATE kvlens_gpu kvlens_ggml_tables)
kvlens_warnings(kvlens_model_kernels)
