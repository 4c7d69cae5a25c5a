# One message names all that is missing, by Debian's names.
set(missing "")
macro(kvlens_need debian_name package)
  find_package(${package} ${ARGN} QUIET)
  if(NOT ${package}_FOUND)
    list(APPEND missing ${debian_name})
  endif()
endmacro()
kvlens_need(libeigen3-dev Eigen3 3.4 NO_MODULE)
kvlens_need(libfmt-dev fmt)
kvlens_need(libhwy-dev hwy)
kvlens_need(libyaml-cpp-dev yaml-cpp)
kvlens_need(nlohmann-json3-dev nlohmann_json)
kvlens_need(pkg-config PkgConfig)
if(PkgConfig_FOUND)
  pkg_check_modules(text QUIET IMPORTED_TARGET libpcre2-8 libutf8proc)
endif()
if(NOT text_FOUND)
  list(APPEND missing libpcre2-dev libutf8proc-dev)
endif()
if(missing)
  list(JOIN missing " " missing)
  message(FATAL_ERROR "KV Lens needs C++ libraries that are not installed. On Debian or Ubuntu, run:\n"
    "  sudo apt-get install ${missing}\n")
endif()

# kvlens_floor(NAME [ON FLOOR] [ALONE FILE...]) makes the library kvlens_NAME of the sources in NAME/.
# The files after ALONE are not compiled together with their folder.
function(kvlens_floor name)
  cmake_parse_arguments(PARSE_ARGV 1 floor "" ON ALONE)
  kvlens_find_sources(${name}/)
  list(FILTER sources EXCLUDE REGEX ^model/torch/)
  set(target kvlens_${name})
  add_library(${target} STATIC ${sources})
  if(floor_ON)
    target_link_libraries(${target} PUBLIC kvlens_${floor_ON})
  endif()
  # Results must not depend on which multiplications the compiler chooses to fuse.
  target_compile_options(${target} PRIVATE -fopenmp -ffp-contract=off -fno-math-errno)
  # The Python package links these into a shared library.
  if(name MATCHES "^(base|runtime|plan|model)$")
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
    target_compile_options(${target} PRIVATE -fno-semantic-interposition)
  endif()
  kvlens_warnings(${target})
  kvlens_compile_by_folder(${target} ${floor_ALONE})
endfunction()

kvlens_floor(base)
target_link_libraries(kvlens_base
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json yaml-cpp
  PRIVATE PkgConfig::text)
# By flag rather than by path, so that one OpenMP runtime serves us and LibTorch.
target_link_options(kvlens_base INTERFACE $<HOST_LINK:-fopenmp>)

# Highway includes a file in itself.
kvlens_floor(runtime ON base ALONE
  runtime/backend/cpu/attend_kernels.cpp
  runtime/backend/cpu/attention_error_kernels.cpp
  runtime/backend/cpu/codec_kernels.cpp
  runtime/backend/cpu/staged_kernels.cpp)
target_link_libraries(kvlens_runtime PRIVATE Eigen3::Eigen hwy::hwy)
# Heads are fitted in parallel, and a fit must not depend on the number of threads.
target_compile_definitions(kvlens_runtime PRIVATE EIGEN_DONT_PARALLELIZE)
# Lets loops that choose between numbers be vectorised; it changes no result.
set_source_files_properties(runtime/backend/cpu/staged_kernels.cpp
  PROPERTIES COMPILE_OPTIONS -fno-trapping-math)
# The kernels keep registers in arrays, which SVE's sizeless types forbid.
target_compile_definitions(kvlens_runtime PUBLIC
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")

kvlens_floor(plan ON runtime)
# The families in the order in which they are offered.
set(presets presets/none.yaml)
foreach(family vllm lens llama.cpp sglang tensorrt_llm static fastdeploy fp4 transformers research attention)
  file(GLOB files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/presets/${family}/*.yaml)
  list(APPEND presets ${files})
endforeach()
kvlens_embed(kvlens_plan embedded_presets ${presets})

kvlens_floor(model ON plan ALONE
  model/kernels/attend_gradients_on_cpu.cpp
  model/kernels/attend_on_cpu.cpp
  model/kernels/scan_on_cpu.cpp)
include(${PROJECT_SOURCE_DIR}/resources/ggml_tables.cmake)
target_link_libraries(kvlens_model PRIVATE kvlens_ggml_tables hwy::hwy)
set_source_files_properties(model/weights/model_source.cpp model/weights/hub.cpp PROPERTIES
  COMPILE_DEFINITIONS KVLENS_HF_CLIENT="${KVLENS_VENV}/bin/hf")
kvlens_embed(kvlens_model embedded_texts resources/sample.txt resources/anthology.txt resources/hub_gguf.py
  resources/render_chats.py)
if(KVLENS_PYTHON_ONLY)
  return()
endif()
add_subdirectory(model/kernels)
add_subdirectory(model/torch)

kvlens_floor(deploy ON model)
# Each engine has a namespace of its own, so their small folders are compiled as one text.
kvlens_find_sources(deploy/engines/*/)
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP in_each_engine)
file(GLOB gpus CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/presets/gpus/*.yaml)
kvlens_embed(kvlens_deploy embedded_gpus ${gpus})
kvlens_embed(kvlens_deploy embedded_vllm_speeds presets/speeds/vllm-h100.yaml)

kvlens_floor(measure ON deploy)

kvlens_floor(workbench ON measure)
