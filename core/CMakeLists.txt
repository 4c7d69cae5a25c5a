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
  analysis/fit_use.cpp
  analysis/head_errors.cpp
  analysis/head_sample.cpp
  analysis/layer_residence.cpp
  analysis/plan_warnings.cpp
  analysis/rotation_effect.cpp
  backend/backend.cpp
  backend/cpu/attend_kernels.cpp
  backend/cpu/attention_error_kernels.cpp
  backend/cpu/codec_kernels.cpp
  backend/cpu/cpu_backend.cpp
  backend/cpu/staged_kernels.cpp
  backend/paged_cache.cpp
  base/files.cpp
  base/json.cpp
  base/process.cpp
  base/regex.cpp
  base/tensor.cpp
  base/text.cpp
  calibration/calibrate.cpp
  calibration/carry_over.cpp
  calibration/checkpoint_scales.cpp
  calibration/fitting.cpp
  calibration/k_means.cpp
  calibration/observers.cpp
  calibration/token_digests.cpp
  capture/capture_file.cpp
  capture/capture_metadata.cpp
  capture/safetensors.cpp
  codec/beta_codebook.cpp
  codec/codebook.cpp
  codec/codec.cpp
  codec/codec_options.cpp
  codec/codec_table.cpp
  codec/fit.cpp
  codec/fitted_codec.cpp
  codec/random_tables.cpp
  codec/staged_layout.cpp
  cost/estimate.cpp
  cost/gpu_profile.cpp
  cost/outlook.cpp
  cost/pass_cost.cpp
  cost/work.cpp
  engines/engine.cpp
  engines/export.cpp
  engines/fastdeploy.cpp
  engines/kvtuner.cpp
  engines/llama_cpp.cpp
  engines/llm_compressor.cpp
  engines/preview.cpp
  engines/recipe.cpp
  engines/rewriting.cpp
  engines/sglang.cpp
  engines/tensorrt_llm.cpp
  engines/transformers.cpp
  engines/verdict.cpp
  engines/vllm.cpp
  import/audit.cpp
  import/cache_configs.cpp
  import/checkpoint.cpp
  import/compressed_tensors.cpp
  import/fastdeploy.cpp
  import/import.cpp
  import/recipe.cpp
  import/vllm.cpp
  model/bulk.cpp
  model/checkpoint.cpp
  model/config.cpp
  model/decoder_config.cpp
  model/family.cpp
  model/fitted_plan.cpp
  model/mixture.cpp
  model/model_request.cpp
  model/model_shape.cpp
  model/model_source.cpp
  model/passage.cpp
  model/rope.cpp
  model/tensor_pool.cpp
  model/text_config.cpp
  model/weight_files.cpp
  preset/calibration_yaml.cpp
  preset/codec_yaml.cpp
  preset/footprint.cpp
  preset/layer_selector.cpp
  preset/plan.cpp
  preset/preset_edits.cpp
  preset/preset_library.cpp
  preset/preset_reader.cpp
  preset/preset_writer.cpp
  preset/yaml_entry.cpp
  preset/yaml_parsing.cpp
  preset/yaml_patch.cpp
  quality/calibrator.cpp
  quality/evaluator.cpp
  quality/haystack.cpp
  quality/needle.cpp
  quality/proof.cpp
  quality/statistics.cpp
  study/archive.cpp
  study/report.cpp
  study/result_records.cpp
  study/study.cpp
  study/study_file.cpp
  study/svg_plots.cpp
  study/tuning_record.cpp
  timing/benchmark.cpp
  timing/latency.cpp
  timing/synthetic_layer.cpp
  timing/timing.cpp
  tokenizer/added_tokens.cpp
  tokenizer/byte_pair.cpp
  tokenizer/tokenizer.cpp
  tuning/frontier.cpp
  tuning/refinement.cpp
  tuning/search_space.cpp
  tuning/sensitivities.cpp
  tuning/trials.cpp
  tuning/tuner.cpp)
target_link_libraries(kvlens_core
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json
  PRIVATE hwy::hwy PkgConfig::text yaml-cpp)
# By flag rather than by path, so that one OpenMP runtime serves us and LibTorch.
target_compile_options(kvlens_core PRIVATE -fopenmp)
target_link_options(kvlens_core INTERFACE $<HOST_LINK:-fopenmp>)
# Results must not depend on which multiplications the compiler chooses to fuse.
target_compile_options(kvlens_core PRIVATE -ffp-contract=off)
# Lets loops that choose between numbers be vectorised; it changes no result.
set_source_files_properties(backend/cpu/staged_kernels.cpp PROPERTIES COMPILE_OPTIONS -fno-trapping-math)
# The kernels keep registers in arrays, which SVE's sizeless types forbid.
target_compile_definitions(kvlens_core PUBLIC
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
set_source_files_properties(model/model_source.cpp PROPERTIES
  COMPILE_DEFINITIONS KVLENS_HF_CLIENT="${KVLENS_VENV}/bin/hf")
kvlens_warnings(kvlens_core)
# Highway includes a file in itself, and every engine has functions of the same names.
kvlens_compile_by_folder(kvlens_core
  backend/cpu/attend_kernels.cpp backend/cpu/attention_error_kernels.cpp backend/cpu/codec_kernels.cpp
  engines/fastdeploy.cpp engines/kvtuner.cpp engines/llama_cpp.cpp engines/llm_compressor.cpp
  engines/sglang.cpp engines/tensorrt_llm.cpp engines/transformers.cpp)

# The families in the order in which they are offered.
set(presets presets/none.yaml)
foreach(family vllm lens llama.cpp static fastdeploy fp4 transformers research attention)
  file(GLOB files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/presets/${family}/*.yaml)
  list(APPEND presets ${files})
endforeach()
kvlens_embed(kvlens_core embedded_presets ${presets})
file(GLOB gpus CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/presets/gpus/*.yaml)
kvlens_embed(kvlens_core embedded_gpus ${gpus})
kvlens_embed(kvlens_core embedded_texts resources/sample.txt resources/anthology.txt)

add_subdirectory(model/torch)
