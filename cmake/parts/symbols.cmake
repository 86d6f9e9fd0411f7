# libdeflate and libzstd expand debug sections, liblzma expands MiniDebugInfo.
pkg_check_modules(SYMBOL_LIBS REQUIRED IMPORTED_TARGET libdeflate liblzma)
# Static only. src/symbols/demangle.c says which of its objects may be linked.
find_library(LIBIBERTY iberty REQUIRED)
target_link_libraries(core PUBLIC PkgConfig::SYMBOL_LIBS ${LIBIBERTY} ${CMAKE_DL_LIBS})
