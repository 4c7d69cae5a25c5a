# Generates ggml_tables.h from the gguf package, for what links kvlens_ggml_tables.
function(kvlens_has_gguf result python)
  execute_process(COMMAND ${python} -c "import gguf" RESULT_VARIABLE status ERROR_QUIET)
  if(NOT status EQUAL 0)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

find_program(KVLENS_GGUF_PYTHON python3 VALIDATOR kvlens_has_gguf
  HINTS ${KVLENS_VENV}/bin $ENV{XDG_CACHE_HOME}/kvlens/venv/bin $ENV{HOME}/.cache/kvlens/venv/bin
  DOC "A Python that has the gguf package")
if(NOT KVLENS_GGUF_PYTHON)
  message(FATAL_ERROR "No Python has the gguf package. Set KVLENS_GGUF_PYTHON, or build with ./run")
endif()

set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(OUTPUT ${generated}/ggml_tables.h
  COMMAND ${KVLENS_GGUF_PYTHON} ${CMAKE_CURRENT_LIST_DIR}/ggml_tables.py ${generated}/ggml_tables.h
  DEPENDS ${CMAKE_CURRENT_LIST_DIR}/ggml_tables.py)
add_library(kvlens_ggml_tables INTERFACE ${generated}/ggml_tables.h)
target_include_directories(kvlens_ggml_tables INTERFACE ${generated})
