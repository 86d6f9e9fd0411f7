# hindcast_embed(NAME FILE) builds FILE into the binary. C code declares it with EMBEDDED(NAME)
# from src/base/embedded.h. FILE may be the output of a custom command.
function(hindcast_embed name path)
  set(source ${CMAKE_BINARY_DIR}/generated/embed_${name}.c)
  file(CONFIGURE OUTPUT ${source} CONTENT [[
__asm__(".section .rodata\n.balign 64\n.globl @name@_start, @name@_end\n"
        "@name@_start:\n.incbin \"@path@\"\n@name@_end:\n.byte 0\n.previous");
]] @ONLY)
  set_source_files_properties(${source} PROPERTIES OBJECT_DEPENDS ${path})
  target_sources(core PRIVATE ${source})
endfunction()
