add_library(kvlens_window STATIC
  document.cpp
  drafts.cpp
  export_flow.cpp
  file_commands.cpp
  job_indicator.cpp
  jobs.cpp
  main_window.cpp
  menus.cpp
  preferences.cpp
  quality_flow.cpp
  result_tabs.cpp
  status_bar.cpp
  study_flow.cpp
  tuning_flow.cpp
  workbench.cpp)
set_target_properties(kvlens_window PROPERTIES AUTOMOC ON)
target_link_libraries(kvlens_window PUBLIC kvlens_compute kvlens_views)
kvlens_compile_by_folder(kvlens_window)
kvlens_embed(kvlens_window embedded_captures resources/sample.safetensors)
kvlens_embed(kvlens_window embedded_icons resources/kvlens.png)
kvlens_warnings(kvlens_window)

add_executable(kvlens main.cpp)
target_link_libraries(kvlens PRIVATE kvlens_window CLI11::CLI11)
kvlens_warnings(kvlens)
