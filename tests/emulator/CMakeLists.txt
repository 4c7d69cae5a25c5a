# The CUDA kernels of `append`, `attend` and the short trellis, compiled as C++ against the headers in include/.
find_package(Boost 1.74 REQUIRED COMPONENTS context)

set(kernels attend/attend_launch.cu attend/merge_kernels.cu attend/prepare_kernel.cu
  attend/stream_kernels.cu coding_tables.cpp coding/trellis_kernels.cu device_codecs.cpp
  fold_tables.cpp service_kernels.cu staged_kernels.cu)
list(TRANSFORM kernels PREPEND ${PROJECT_SOURCE_DIR}/gpu/kernels/)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)

add_library(kvlens_emulator STATIC emulated_backend.cpp threads.cpp ${kernels})
target_include_directories(kvlens_emulator BEFORE PRIVATE include)
# Another namespace, so that one program can hold the real kernels too.
target_compile_definitions(kvlens_emulator PRIVATE gpu=emulated)
# A GPU faults on a misaligned access.
target_compile_options(kvlens_emulator PRIVATE -ffp-contract=off -fno-strict-aliasing
  -fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error)
target_link_libraries(kvlens_emulator PUBLIC kvlens_runtime PRIVATE Boost::context)
