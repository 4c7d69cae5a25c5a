find_package(QCustomPlotQt6 REQUIRED)

kvlens_find_sources(./)
add_library(kvlens_views STATIC ${sources})
set_target_properties(kvlens_views PROPERTIES AUTOMOC ON)
target_link_libraries(kvlens_views
  PUBLIC kvlens_workbench Qt6::Widgets
  PRIVATE QCustomPlotQt6::QCustomPlotQt6 Qt6::Svg)
kvlens_warnings(kvlens_views)
kvlens_compile_by_folder(kvlens_views)
