find_package(GTest REQUIRED)
find_package(hwy REQUIRED)
include(GoogleTest)

# Tests are compiled lightly; the code that they test is the optimised build.
if(NOT KVLENS_SANITIZE)
  add_compile_options(-O1)
endif()
add_compile_definitions(
  KVLENS_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  KVLENS_SAMPLE_CAPTURE="${PROJECT_SOURCE_DIR}/resources/sample.safetensors")

add_library(kvlens_test_support STATIC support/attend_case.cpp support/exchange.cpp support/fixtures.cpp)
target_link_libraries(kvlens_test_support PUBLIC kvlens_workbench GTest::gmock)

kvlens_find_sources(core/)
add_executable(kvlens-tests ${sources} fuzz/replay_test.cpp fuzz/targets.cpp)
# These walk every codec on every instruction set, which is too slow under the sanitizers.
if(NOT KVLENS_SANITIZE)
  kvlens_find_sources(backend/ served/)
  target_sources(kvlens-tests PRIVATE ${sources})
  add_subdirectory(emulator)
  target_link_libraries(kvlens-tests PRIVATE kvlens_emulator)
endif()
if(KVLENS_CUDA)
  target_sources(kvlens-tests PRIVATE gpu/cuda_test.cpp)
endif()
target_link_libraries(kvlens-tests PRIVATE kvlens_test_support kvlens_gpu hwy::hwy GTest::gtest_main)
kvlens_compile_by_folder(kvlens-tests backend/cpu_bounds_test.cpp)
gtest_discover_tests(kvlens-tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

if(KVLENS_SANITIZE MATCHES fuzzer)
  add_executable(kvlens-fuzzer fuzz/fuzzer.cpp fuzz/targets.cpp)
  target_link_libraries(kvlens-fuzzer PRIVATE kvlens_workbench -fsanitize=fuzzer)
else()
  add_library(kvlens_fuzzer_entry OBJECT fuzz/fuzzer.cpp) # so that it is kept compiling
endif()

# For the Python tests in reference/.
add_executable(kvlens-probe reference/probe.cpp)
target_link_libraries(kvlens-probe PRIVATE kvlens_workbench kvlens_gpu)
add_executable(kvlens-attention-probe reference/attention_probe.cpp)
kvlens_uses_torch(kvlens-attention-probe)
target_link_libraries(kvlens-attention-probe PRIVATE kvlens_torch hwy::hwy)
add_executable(kvlens-mixer-probe reference/mixer_probe.cpp)
kvlens_uses_torch(kvlens-mixer-probe)
target_link_libraries(kvlens-mixer-probe PRIVATE kvlens_torch)
add_executable(kvlens-model-probe reference/model_probe.cpp)
target_link_libraries(kvlens-model-probe PRIVATE kvlens_compute)
add_executable(kvlens-evaluation-probe reference/evaluation_probe.cpp)
target_link_libraries(kvlens-evaluation-probe PRIVATE kvlens_compute)
add_executable(kvlens-weights-probe reference/weights_probe.cpp)
kvlens_uses_torch(kvlens-weights-probe)
target_link_libraries(kvlens-weights-probe PRIVATE kvlens_torch)

if(KVLENS_WINDOW)
  add_subdirectory(window)
endif()
