/* Lays a runtime out in its home. The result is copied as it is, so it may need no relocation. */
#include "runtime/abi.h"

SECTIONS
{
    . = HOME_TEXT;
    .text : { home = .; KEEP(*(.header)) *(.text .text.* .rodata .rodata.*) }
    ASSERT(. <= HOME_PRIVATE - 64 /* struct signature */, "the runtime's code is too large")
    . = HOME_PRIVATE;
    .bss : { *(.bss.hot) *(.bss .bss.* COMMON) }
    ASSERT(. <= HOME_SEEDS - 64 /* struct presence */, "the runtime's variables are too large")
    .data : { *(.data .data.*) }
    ASSERT(SIZEOF(.data) == 0, "the runtime can have no initialised data or table of pointers")
    /DISCARD/ : { *(.note.* .comment .eh_frame) }
}
