include(GNUInstallDirs)
install(TARGETS hindcast)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright)
install(FILES README.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY docs rules DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY schemas DESTINATION ${CMAKE_INSTALL_DATADIR}/hindcast)
install(DIRECTORY include/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} OPTIONAL)
install(FILES completions/hindcast.bash RENAME hindcast
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES completions/_hindcast DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions)

if(NOT CMAKE_CROSSCOMPILING) # the manual pages come from running the binary
  install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY
                  COMMAND \"${CMAKE_SOURCE_DIR}/tools/manual-pages.sh\" \"$<TARGET_FILE:hindcast>\"
                          \"${CMAKE_BINARY_DIR}/man1\")")
  install(DIRECTORY ${CMAKE_BINARY_DIR}/man1 DESTINATION ${CMAKE_INSTALL_MANDIR})
endif()

set(CPACK_PACKAGE_CONTACT "The Hindcast contributors")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "gdb, libc6-dbg, libcurl4, libdebuginfod1")
set(CPACK_PACKAGE_DESCRIPTION
    "Hindcast reads a live process, a dump, a pasted stack listing or one of its own
recordings, and names the deadlock, crash, leak or contended lock.")
include(CPack)
