# The library, its headers and the command, and the files for find_package(voxlace).
include(CMakePackageConfigHelpers)

if(VOXLACE_SHARED)
  file(RELATIVE_PATH to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(voxlace_cli PROPERTIES INSTALL_RPATH $ORIGIN/${to_library})
endif()
install(TARGETS voxlace_cli)
install(TARGETS voxlace EXPORT voxlaceTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/voxlace TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/voxlace)
configure_file(cmake/voxlaceConfig.cmake.in package/voxlaceConfig.cmake @ONLY)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/package/voxlaceConfigVersion.cmake
                                 COMPATIBILITY SameMinorVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package_folder})
install(EXPORT voxlaceTargets NAMESPACE voxlace:: DESTINATION ${package_folder})
