# kvlens_embed(TARGET FUNCTION FILE...) places the files in TARGET and defines FUNCTION, one of those
# in core/base/embedded.h, to list them. The assembler reads them, which is quick at any size.
function(kvlens_embed target function)
  set(blobs "")
  set(entries "")
  set(paths "")
  foreach(file IN LISTS ARGN)
    set(path ${PROJECT_SOURCE_DIR}/${file})
    list(APPEND paths ${path})
    string(MAKE_C_IDENTIFIER "kvlens_${file}" symbol)
    string(APPEND blobs "asm(R\"(
.pushsection .rodata
.balign 64
${symbol}: .incbin \"${path}\"
${symbol}_end:
.popsection)\");
extern \"C\" const char ${symbol}[], ${symbol}_end[];\n")
    string(APPEND entries "    {\"${file}\", {${symbol}, ${symbol}_end}},\n")
  endforeach()
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${function}.cpp)
  file(CONFIGURE OUTPUT ${source} CONTENT "#include \"core/base/embedded.h\"
${blobs}
std::span<const kvlens::EmbeddedFile> kvlens::${function}() {
  static const EmbeddedFile files[] = {
${entries}  };
  return files;
}
")
  target_sources(${target} PRIVATE ${source})
  set_source_files_properties(${source} PROPERTIES OBJECT_DEPENDS "${paths}" SKIP_AUTOGEN ON)
endfunction()
