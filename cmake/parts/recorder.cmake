# Recording and replay need an x86-64 host.
list(FILTER HINDCAST_SOURCES EXCLUDE REGEX "/src/runtime/")
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  foreach(sources HINDCAST_SOURCES HINDCAST_UNIT_SOURCES)
    list(FILTER ${sources} EXCLUDE REGEX "/(src|tests)/(translate|record|replay|origin)/")
    list(FILTER ${sources} EXCLUDE REGEX "/src/(cli/time/|query/ttd/|report/(trace_|origin|timeline))")
  endforeach()
  return()
endif()

find_package(Zydis 4 REQUIRED CONFIG)
target_link_libraries(core PUBLIC Zydis::Zydis)

set(layout ${CMAKE_BINARY_DIR}/generated/runtime.ld)
add_custom_command(
  OUTPUT ${layout}
  COMMAND ${CMAKE_C_COMPILER} -E -P -I${CMAKE_SOURCE_DIR}/src -o ${layout}
          ${CMAKE_SOURCE_DIR}/src/runtime/link.ld.S
  DEPENDS src/runtime/link.ld.S src/runtime/abi.h)

# The code that runs inside a recorded process, or a replay's puppet, as a flat block of bytes.
enable_language(ASM)
foreach(name record puppet)
  set(runtime ${name}_runtime)
  if(HINDCAST_FUZZ) # fuzzing starts no process, and only gcc keeps this code free of data
    hindcast_embed(${runtime} ${layout})
    continue()
  endif()
  file(GLOB own CONFIGURE_DEPENDS src/runtime/${name}/*.[cS])
  add_executable(${runtime} src/runtime/entry.S src/runtime/core.c ${own} ${layout})
  target_include_directories(${runtime} PRIVATE src include)
  target_compile_definitions(${runtime} PRIVATE _GNU_SOURCE)
  target_compile_options(
    ${runtime} PRIVATE -O2 -ffreestanding -fPIE -fvisibility=hidden -mgeneral-regs-only
                       -fno-stack-protector -fno-asynchronous-unwind-tables -fcf-protection=none
                       -fno-strict-aliasing -U_FORTIFY_SOURCE
                       -ffile-prefix-map=${CMAKE_SOURCE_DIR}=. ${HINDCAST_WARNINGS})
  target_link_options(${runtime} PRIVATE -nostdlib -static -T${layout} LINKER:--build-id=none
                      LINKER:--no-relax)
  set_target_properties(${runtime} PROPERTIES LINK_DEPENDS ${layout})
  set(bytes ${CMAKE_BINARY_DIR}/generated/${runtime}.bin)
  add_custom_command(
    OUTPUT ${bytes}
    COMMAND ${CMAKE_OBJCOPY} -O binary -j .text $<TARGET_FILE:${runtime}> ${bytes}
    DEPENDS ${runtime})
  hindcast_embed(${runtime} ${bytes})
endforeach()
