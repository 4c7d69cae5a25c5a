if(KVLENS_CUDA)
  add_library(kvlens_gpu STATIC
    cuda_backend.cpp
    kernels/attend/attend_launch.cu
    kernels/attend/merge_kernels.cu
    kernels/attend/prepare_kernel.cu
    kernels/attend/stream_kernels.cu
    kernels/coding_tables.cpp
    kernels/coding/trellis_kernels.cu
    kernels/device_codecs.cpp
    kernels/errors/attention_error_kernels.cu
    kernels/errors/product_kernels.cu
    kernels/fold_tables.cpp
    kernels/service_kernels.cu
    kernels/staged_kernels.cu
    kernels/strips/strip_kernels.cu
    status.cpp
    uploader.cpp)
  set_source_files_properties(kernels/staged_kernels.cu kernels/strips/strip_kernels.cu
    PROPERTIES COMPILE_OPTIONS -fmad=false)
  set_source_files_properties(kernels/coding_tables.cpp PROPERTIES COMPILE_OPTIONS -fopenmp)
  set_target_properties(kvlens_gpu PROPERTIES CUDA_STANDARD 20)
  target_compile_options(kvlens_gpu PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-lineinfo>)
  # The runtime is linked statically, so the programs start where there is no driver.
  target_include_directories(kvlens_gpu SYSTEM PUBLIC ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
else()
  add_library(kvlens_gpu STATIC cuda_not_built.cpp)
endif()
target_link_libraries(kvlens_gpu PUBLIC kvlens_runtime)
set_target_properties(kvlens_gpu PROPERTIES POSITION_INDEPENDENT_CODE ON)
kvlens_warnings(kvlens_gpu)
