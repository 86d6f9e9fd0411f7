cmake_minimum_required(VERSION 3.22)
project(hindcast VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "Tells why a long-running program hung, crashed, grew or crawled")

option(HINDCAST_WERROR "Treat compiler warnings in the source as errors" OFF)
option(HINDCAST_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS ON) # cleanup attributes, typeof
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
find_program(CMAKE_C_COMPILER_LAUNCHER ccache)
if(NOT CMAKE_C_COMPILER_LAUNCHER)
  set(CMAKE_C_COMPILER_LAUNCHER "")
endif()

set(HINDCAST_WARNINGS
    -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Wformat=2 -Wundef -Wvla
    -Wstrict-prototypes -Wmissing-prototypes -Wold-style-definition -Wwrite-strings
    -Wpointer-arith -Wimplicit-fallthrough $<$<BOOL:${HINDCAST_WERROR}>:-Werror>)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(LIBS REQUIRED IMPORTED_TARGET libdw libelf libzstd zlib libxxhash libedit)

# Everything but main(). An object library, because a static archive would drop the files that
# only add themselves to a registry (src/base/registry.h).
add_library(core OBJECT)
target_include_directories(core PUBLIC src include ${CMAKE_BINARY_DIR}/generated)
target_compile_definitions(core PUBLIC _GNU_SOURCE HINDCAST_VERSION="${PROJECT_VERSION}")
target_compile_options(core PUBLIC -ffile-prefix-map=${CMAKE_SOURCE_DIR}=. -fstack-protector-strong
                            PRIVATE ${HINDCAST_WARNINGS})
target_link_libraries(core PUBLIC PkgConfig::LIBS Threads::Threads m)
if(HINDCAST_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_compile_options(core PUBLIC ${sanitizers} -Og -g1 -fno-omit-frame-pointer)
  target_link_options(core PUBLIC ${sanitizers})
  set_property(SOURCE src/base/arena.c PROPERTY COMPILE_DEFINITIONS HINDCAST_SANITIZE)
endif()

file(GLOB_RECURSE HINDCAST_SOURCES CONFIGURE_DEPENDS src/*.c)
file(GLOB_RECURSE HINDCAST_UNIT_SOURCES CONFIGURE_DEPENDS tests/*_test.c)
list(FILTER HINDCAST_SOURCES EXCLUDE REGEX "/src/cli/main\\.c$")

# Each part adds its libraries and generated files to `core`, and removes from the two lists
# whatever it builds in its own way or cannot build on this host.
include(cmake/embed.cmake)
file(GLOB parts CONFIGURE_DEPENDS cmake/parts/*.cmake)
foreach(part ${parts})
  include(${part})
endforeach()
target_sources(core PRIVATE ${HINDCAST_SOURCES})

add_executable(hindcast src/cli/main.c)
target_compile_options(hindcast PRIVATE ${HINDCAST_WARNINGS})
target_link_libraries(hindcast PRIVATE core)

pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
if(CMOCKA_FOUND)
  add_executable(unit EXCLUDE_FROM_ALL tests/support/unit.c ${HINDCAST_UNIT_SOURCES})
  target_include_directories(unit PRIVATE tests)
  target_compile_options(unit PRIVATE -Wall -O0)
  target_link_libraries(unit PRIVATE core PkgConfig::CMOCKA)
endif()

include(cmake/package.cmake)
