find_package(QCustomPlotQt6 REQUIRED)

add_library(kvlens_views STATIC
  csv.cpp
  panels/arithmetic_form.cpp
  panels/audit_panel.cpp
  panels/codec_editor.cpp
  panels/codec_form.cpp
  panels/deployment_form.cpp
  panels/export_choice.cpp
  panels/export_dialog.cpp
  panels/export_panel.cpp
  panels/goal_form.cpp
  panels/layer_panel.cpp
  panels/layer_table_model.cpp
  panels/model_dialog.cpp
  panels/option_form.cpp
  panels/preset_panel.cpp
  panels/selection_bar.cpp
  panels/welcome.cpp
  panels/yaml_editor.cpp
  plots/canvas.cpp
  plots/figure.cpp
  plots/heat_map.cpp
  plots/plot.cpp
  results/codebook_view.cpp
  results/compare_view.cpp
  results/error_view.cpp
  results/estimate_view.cpp
  results/latency_view.cpp
  results/model_view.cpp
  results/needle_panel.cpp
  results/quality_view.cpp
  results/result_view.cpp
  results/rotation_view.cpp
  results/scales_view.cpp
  results/token_text.cpp
  results/tune_charts.cpp
  results/tune_view.cpp
  theme.cpp
  widgets.cpp
  wording.cpp)
set_target_properties(kvlens_views PROPERTIES AUTOMOC ON)
target_link_libraries(kvlens_views
  PUBLIC kvlens_core Qt6::Widgets
  PRIVATE QCustomPlotQt6::QCustomPlotQt6)
kvlens_warnings(kvlens_views)
kvlens_compile_by_folder(kvlens_views)
