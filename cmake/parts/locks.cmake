# Each src/**/NAME.bpf.c is compiled for BPF and built in as EMBEDDED(NAME_bpf). The programs
# declare the kernel types they use, so the build needs no kernel's BTF.
pkg_check_modules(LIBBPF REQUIRED IMPORTED_TARGET libbpf>=1.0)
target_link_libraries(core PUBLIC PkgConfig::LIBBPF)
find_program(BPF_CLANG NAMES clang REQUIRED)

set(bpf_sources ${HINDCAST_SOURCES})
list(FILTER bpf_sources INCLUDE REGEX "\\.bpf\\.c$")
list(FILTER HINDCAST_SOURCES EXCLUDE REGEX "\\.bpf\\.c$")
list(TRANSFORM LIBBPF_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE bpf_includes)
foreach(source ${bpf_sources})
  get_filename_component(name ${source} NAME_WE)
  set(object ${CMAKE_BINARY_DIR}/generated/${name}.bpf.o)
  add_custom_command(
    OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d VERBATIM
    COMMAND ${BPF_CLANG} -target bpf -mcpu=v3 -std=gnu17 -O2 -g -Wall -Wextra
            "$<$<BOOL:${HINDCAST_WERROR}>:-Werror>" -DHOST_${CMAKE_SYSTEM_PROCESSOR}
            -I${CMAKE_SOURCE_DIR}/src ${bpf_includes} -ffile-prefix-map=${CMAKE_SOURCE_DIR}=.
            -idirafter ${CMAKE_SYSROOT}/usr/include/${CMAKE_LIBRARY_ARCHITECTURE}
            -idirafter /usr/include/${CMAKE_LIBRARY_ARCHITECTURE}
            -MD -MF ${object}.d -c ${source} -o ${object}
    COMMAND_EXPAND_LISTS)
  hindcast_embed(${name}_bpf ${object})
endforeach()
