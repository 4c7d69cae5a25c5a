find_package(Qt6 REQUIRED COMPONENTS Test)

add_library(kvlens_driver STATIC driver.cpp)
target_link_libraries(kvlens_driver PUBLIC kvlens_window Qt6::Test)

file(GLOB names CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
list(TRANSFORM names REPLACE _test.cpp$ "")
foreach(name IN LISTS names)
  add_executable(kvlens-${name}-test ${name}_test.cpp)
  set_target_properties(kvlens-${name}-test PROPERTIES AUTOMOC ON)
  target_link_libraries(kvlens-${name}-test PRIVATE kvlens_driver)
  add_test(NAME Window.${name} COMMAND kvlens-${name}-test)
  set_tests_properties(Window.${name} PROPERTIES
    ENVIRONMENT "QT_QPA_PLATFORM=offscreen;KVLENS_PYTHON=${KVLENS_VENV}/bin/python" TIMEOUT 600)
endforeach()

add_executable(kvlens-window-stalls ../bench/window_stalls.cpp)
target_link_libraries(kvlens-window-stalls PRIVATE kvlens_driver)
add_executable(kvlens-edit-speed ../bench/edit_speed.cpp)
target_link_libraries(kvlens-edit-speed PRIVATE kvlens_driver)
