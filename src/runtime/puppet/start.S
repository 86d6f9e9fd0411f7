// The engine's forked child jumps here.
    .intel_syntax noprefix
    .text
    .globl runtime_start
runtime_start:
    lea rsp, [rip + puppet_stack + 65536]
    call puppet_start

    .section .note.GNU-stack, "", @progbits
