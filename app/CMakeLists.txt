find_package(CLI11 REQUIRED)
add_compile_definitions(KVLENS_VERSION="${PROJECT_VERSION}")

add_library(kvlens_compute STATIC calibration_texts.cpp compute.cpp loaded_model.cpp)
target_link_libraries(kvlens_compute PUBLIC kvlens_workbench kvlens_torch kvlens_gpu)
kvlens_warnings(kvlens_compute)
kvlens_compile_by_folder(kvlens_compute)

add_executable(kvlens-cli
  cli/commands.cpp
  cli/console.cpp
  cli/estimate_command.cpp
  cli/evaluate_command.cpp
  cli/export_command.cpp
  cli/main.cpp
  cli/model_run.cpp
  cli/needle_command.cpp
  cli/options.cpp
  cli/parser.cpp
  cli/reports.cpp
  cli/study_command.cpp
  cli/tune_command.cpp
  cli/tuning_report.cpp)
target_link_libraries(kvlens-cli PRIVATE kvlens_compute CLI11::CLI11)
kvlens_warnings(kvlens-cli)
kvlens_compile_by_folder(kvlens-cli cli/parser.cpp)

if(KVLENS_WINDOW)
  add_subdirectory(window)
endif()
