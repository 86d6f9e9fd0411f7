# libbpf parses a dumped kernel's BTF. libdeflate and libsnappy expand the pages of a kdump file.
pkg_check_modules(KERNEL_LIBS REQUIRED IMPORTED_TARGET libbpf>=1.0 libdeflate snappy)
target_link_libraries(core PUBLIC PkgConfig::KERNEL_LIBS)
