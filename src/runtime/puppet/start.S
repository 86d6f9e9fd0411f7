    .intel_syntax noprefix
    .text
// The engine's forked child jumps here.
    .globl runtime_start
runtime_start:
    lea rsp, [rip + puppet_stack + 65536]
    call puppet_start

// A fault in here goes on at peek_failed.
    .globl peek, peek_end, peek_failed
peek:
    cmp esi, 8
    jne 1f
    mov rax, [rdi]
    ret
1:  xor eax, eax
2:  sub esi, 1
    jc peek_end
    shl rax, 8
    mov al, [rdi + rsi]
    jmp 2b
peek_end:
    ret
peek_failed:
    xor eax, eax
    ret

    .section .note.GNU-stack, "", @progbits
