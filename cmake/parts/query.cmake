# Zydis is linked only where there is a recorder.
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(FILTER HINDCAST_SOURCES EXCLUDE REGEX "/src/cli/prompt/disassemble\\.c$")
endif()
