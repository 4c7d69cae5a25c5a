# The extension module kvlens._core. pip builds it alone; the tests build it beside the programs,
# into python/ of the build folder.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
  OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

kvlens_find_sources(binding/)
nanobind_add_module(kvlens_python STABLE_ABI NB_STATIC NB_SUPPRESS_WARNINGS NB_DOMAIN kvlens ${sources})
target_link_libraries(kvlens_python PRIVATE kvlens_model kvlens_gpu)
# Another CUDA runtime is loaded beside ours, so none of our libraries' symbols may be seen.
target_link_options(kvlens_python PRIVATE LINKER:--exclude-libs,ALL)
target_compile_definitions(kvlens_python PRIVATE KVLENS_VERSION="${PROJECT_VERSION}")
kvlens_warnings(kvlens_python)
kvlens_compile_by_folder(kvlens_python)

set(package ${PROJECT_BINARY_DIR}/python/kvlens)
set_target_properties(kvlens_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
if(NOT KVLENS_PYTHON_ONLY)
  file(MAKE_DIRECTORY ${package})
  file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/kvlens kvlens/[a-z]* kvlens/__init__.py)
  foreach(module IN LISTS modules)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/kvlens/${module} ${package}/${module} SYMBOLIC)
  endforeach()
  return()
endif()

# The wheel brings its libraries along, but for the compiler's, which every torch needs too.
target_link_options(kvlens_python PRIVATE LINKER:--disable-new-dtags)
set_target_properties(kvlens_python PROPERTIES INSTALL_RPATH $ORIGIN/lib)
install(TARGETS kvlens_python DESTINATION kvlens)
install(CODE [[
  file(GET_RUNTIME_DEPENDENCIES MODULES $<TARGET_FILE:kvlens_python> RESOLVED_DEPENDENCIES_VAR needed
    PRE_EXCLUDE_REGEXES "^(ld-linux|lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+|gomp)\\.)")
  file(MAKE_DIRECTORY ${CMAKE_INSTALL_PREFIX}/kvlens/lib)
  foreach(library IN LISTS needed)
    cmake_path(GET library FILENAME name)
    file(COPY_FILE ${library} ${CMAKE_INSTALL_PREFIX}/kvlens/lib/${name})
  endforeach()]])
