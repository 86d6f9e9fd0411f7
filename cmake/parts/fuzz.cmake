# `fuzz` holds the targets of tests/fuzz. With HINDCAST_FUZZ, libFuzzer drives them; in any other
# build it replays the inputs that it is given.
option(HINDCAST_FUZZ "Instrument for libFuzzer; needs clang and HINDCAST_SANITIZE" OFF)

file(GLOB fuzz_sources CONFIGURE_DEPENDS tests/fuzz/*.c tests/fuzz/targets/*.c)
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(FILTER fuzz_sources EXCLUDE REGEX "/targets/(trace|gdb)\\.c$")
endif()
add_executable(fuzz EXCLUDE_FROM_ALL)
if(HINDCAST_FUZZ)
  list(FILTER fuzz_sources EXCLUDE REGEX "/replay\\.c$")
  target_compile_options(core PUBLIC -fsanitize=fuzzer-no-link)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
else()
  list(FILTER fuzz_sources EXCLUDE REGEX "/libfuzzer\\.c$")
endif()
target_sources(fuzz PRIVATE ${fuzz_sources})
target_include_directories(fuzz PRIVATE tests)
target_compile_options(fuzz PRIVATE -Wall)
target_compile_definitions(fuzz PRIVATE FUZZ_INPUTS="${CMAKE_SOURCE_DIR}/tests/fuzz/inputs")
foreach(function syscall opendir engine_start_keyframe timeline_seek timeline_state
                 timeline_read timeline_registers timeline_find timeline_last_step timeline_previous
                 traveller_search)
  target_link_options(fuzz PRIVATE LINKER:--wrap=${function})
endforeach()
target_link_libraries(fuzz PRIVATE core)
