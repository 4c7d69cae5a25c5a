find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(yaml-cpp REQUIRED)
pkg_check_modules(text REQUIRED IMPORTED_TARGET libpcre2-8 libutf8proc)

add_library(kvlens_core STATIC
  analysis/analysis.cpp
  analysis/analyzer.cpp
  analysis/attention_weights.cpp
  analysis/code_usage.cpp
  analysis/head_errors.cpp
  analysis/head_sample.cpp
  analysis/rotation_effect.cpp
  backend/backend.cpp
  backend/cpu/attention_kernels.cpp
  backend/cpu/codec_kernels.cpp
  backend/cpu/cpu_backend.cpp
  base/files.cpp
  base/json.cpp
  base/process.cpp
  base/regex.cpp
  base/tensor.cpp
  base/text.cpp
  capture/capture_file.cpp
  capture/capture_metadata.cpp
  capture/safetensors.cpp
  codec/codebook.cpp
  codec/codec.cpp
  codec/codec_table.cpp
  codec/fitted_codec.cpp
  engines/vllm.cpp
  model/capture_request.cpp
  model/checkpoint.cpp
  model/config.cpp
  model/family.cpp
  model/model_source.cpp
  model/rope.cpp
  preset/footprint.cpp
  preset/layer_selector.cpp
  preset/plan.cpp
  preset/preset_edits.cpp
  preset/preset_library.cpp
  preset/preset_reader.cpp
  preset/preset_writer.cpp
  preset/yaml_patch.cpp
  timing/benchmark.cpp
  timing/latency.cpp
  timing/timing.cpp
  tokenizer/added_tokens.cpp
  tokenizer/byte_pair.cpp
  tokenizer/tokenizer.cpp)
target_link_libraries(kvlens_core
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json
  PRIVATE hwy::hwy PkgConfig::text yaml-cpp)
# By flag rather than by path, so that one OpenMP runtime serves us and LibTorch.
target_compile_options(kvlens_core PRIVATE -fopenmp)
target_link_options(kvlens_core INTERFACE $<HOST_LINK:-fopenmp>)
# Results must not depend on which multiplications the compiler chooses to fuse.
target_compile_options(kvlens_core PRIVATE -ffp-contract=off)
# The kernels keep registers in arrays, which SVE's sizeless types forbid.
target_compile_definitions(kvlens_core PUBLIC
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
set_source_files_properties(model/model_source.cpp PROPERTIES
  COMPILE_DEFINITIONS KVLENS_HF_CLIENT="${KVLENS_VENV}/bin/hf")
kvlens_warnings(kvlens_core)

kvlens_embed(kvlens_core embedded_presets
  presets/none.yaml
  presets/fp8.yaml
  presets/turboquant_k8v4.yaml
  presets/turboquant_k8v4_spec_nc.yaml
  presets/turboquant_4bit_nc.yaml
  presets/turboquant_k3v4_nc.yaml
  presets/turboquant_3bit_nc.yaml)
kvlens_embed(kvlens_core embedded_texts resources/sample.txt)

add_subdirectory(model/torch)
