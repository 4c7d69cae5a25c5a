# `cmake --install` and the Debian package. Neither needs the checkout or the Python environment
# afterwards, as LibTorch's libraries go along in a folder of their own.
include(GNUInstallDirs)
set(private_libraries lib/kvlens)

set(programs kvlens-cli)
if(KVLENS_WINDOW)
  list(APPEND programs kvlens)
  set(share ${CMAKE_INSTALL_DATADIR})
  install(FILES resources/kvlens.desktop DESTINATION ${share}/applications)
  install(FILES resources/kvlens.svg DESTINATION ${share}/icons/hicolor/scalable/apps)
  install(FILES resources/kvlens.png DESTINATION ${share}/icons/hicolor/128x128/apps)
  install(FILES resources/kvlens-mime.xml DESTINATION ${share}/mime/packages RENAME kvlens.xml)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "qt6-qpa-plugins, fonts-dejavu-core")
endif()
# CMake would end a build's RUNPATH with an empty entry, which loads libraries from the current folder.
set(installed_path $ORIGIN/../${private_libraries})
set(built_path ${KVLENS_TORCH}/lib:${installed_path})
set_target_properties(${programs} PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH ${built_path})
install(TARGETS ${programs} DESTINATION bin)
foreach(program IN LISTS programs)
  install(CODE "file(RPATH_CHANGE FILE \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/bin/${program}\"
    OLD_RPATH [[${built_path}]] NEW_RPATH [[${installed_path}]])")
endforeach()
install(FILES README.md CHANGELOG.md LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/kvlens)
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/kvlens)
install(FILES resources/capture.py DESTINATION ${CMAKE_INSTALL_DATADIR}/kvlens)
# What `pip install` builds the Python package from. An export for the plugin prints this path.
set(package_source ${CMAKE_INSTALL_DATADIR}/kvlens/source)
install(FILES CMakeLists.txt README.md LICENSE DESTINATION ${package_source})
install(DIRECTORY core gpu presets resources DESTINATION ${package_source}
  PATTERN *.safetensors EXCLUDE PATTERN __pycache__ EXCLUDE)
install(DIRECTORY app/python DESTINATION ${package_source}/app PATTERN __pycache__ EXCLUDE)

set(torch_libraries ${KVLENS_TORCH}/lib/libtorch_cpu.so)
set(opened_later "")
if(KVLENS_TORCH_CUDA)
  list(APPEND torch_libraries ${KVLENS_TORCH}/lib/libtorch_cuda.so)
  # cuDNN's attention loads these by name, so no file lists them.
  file(GLOB opened_later ${KVLENS_TORCH}/../nvidia/cudnn/lib/libcudnn_[ghe]*.so.9
    ${KVLENS_TORCH}/../nvidia/*/lib/libnvrtc.so.* ${KVLENS_TORCH}/../nvidia/*/lib/libnvrtc-builtins.so.*)
endif()
install(CODE "
  file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${torch_libraries} RESOLVED_DEPENDENCIES_VAR needed
    UNRESOLVED_DEPENDENCIES_VAR of_the_driver CONFLICTING_DEPENDENCIES_PREFIX twice
    POST_EXCLUDE_REGEXES \"^(/usr)?/lib(64)?/([^/]*-linux-gnu/)?[^/]*$\")
  foreach(name IN LISTS twice_FILENAMES)
    list(GET twice_\${name} 0 first)
    list(APPEND needed \${first})
  endforeach()
  file(INSTALL ${torch_libraries} ${opened_later} \${needed} FOLLOW_SYMLINK_CHAIN
    DESTINATION \${CMAKE_INSTALL_PREFIX}/${private_libraries})")

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME kvlens)
set(CPACK_PACKAGE_CONTACT "Built locally")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Workbench for KV-cache quantization")
set(CPACK_PACKAGE_DESCRIPTION "Shows which layers and heads of a language model a codec hurts,
tunes a plan for a memory budget, and exports it for an inference engine.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS python3-jinja2)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_COMPRESSION_TYPE zstd)
set(CPACK_THREADS 0)
include(CPack)
