# cJSON reads the earlier report that `leak --baseline` names.
pkg_check_modules(CJSON REQUIRED IMPORTED_TARGET libcjson)
target_link_libraries(core PUBLIC PkgConfig::CJSON)
