// The ways between translated code and the runtime's C code.
#include "runtime/abi.h"

    .intel_syntax noprefix

    .section .header, "ax"
    .long runtime_start - home_start, miss_0 - home_start, miss_1 - home_start, miss_2 - home_start
    .set home_start, . - 16

// The end of a table's chain: the target is in r11, and the guest's rcx and r11 are spilled.
.macro table_miss table
miss_\table:
    mov [rip + hot + HOT_TARGET], r11
    mov rcx, [rip + hot + HOT_RCX]
    lea r11, [rip + 1f]
    jmp runtime_leave_cache
1:  .quad 0 // struct exit_record
    .byte EXIT_MISS_NUMBER, 0
    .short \table
    .zero 7
.endm

.macro each_plain_register action
    .set place, 0
    .irp name, rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
        .if place != 4 * 8 && place != 11 * 8
            \action \name
        .endif
        .set place, place + 8
    .endr
.endm
.macro save name
    mov [rsp + place], \name
.endm
.macro load name
    mov \name, [rsp + place]
.endm

    .text
    table_miss 0
    table_miss 1
    table_miss 2

// r11 points to a struct exit_record; the guest's r11 is spilled. The guest's stack is not used.
    .globl runtime_leave_cache
runtime_leave_cache:
    mov [rip + hot + HOT_RSP], rsp
    mov rsp, [rip + hot + HOT_CPU]
    each_plain_register save
    pushfq
    pop rax
    mov [rsp + CPU_FLAGS], rax
    test eax, 0x40400 // alignment check and direction, which C code needs clear
    jz 1f
    push 0x202
    popfq
1:  mov rax, [rip + hot + HOT_RSP]
    mov [rsp + 4 * 8], rax
    mov rax, [rip + hot + HOT_R11]
    mov [rsp + 11 * 8], rax
    mov rdi, r11
    call runtime_exit

// Loads *hot.cpu and jumps to hot.next the way an indirect branch does.
    .globl runtime_enter_cache
runtime_enter_cache:
    mov rsp, [rip + hot + HOT_CPU]
    mov rax, [rsp + 1 * 8]
    mov [rip + hot + HOT_RCX], rax
    mov rax, [rsp + 11 * 8]
    mov [rip + hot + HOT_R11], rax
    push qword ptr [rsp + CPU_FLAGS]
    popfq
    each_plain_register load
    mov r11, [rip + hot + HOT_TARGET]
    mov rsp, [rsp + 4 * 8]
    jmp [rip + hot + HOT_NEXT]

// A value for hot.next that goes on at hot.resume.
    .globl runtime_resume
runtime_resume:
    mov r11, [rip + hot + HOT_R11]
    jmp [rip + hot + HOT_RESUME]

// The compiler calls these two by itself.
    .globl memcpy
memcpy:
    mov rax, rdi
    mov rcx, rdx
    rep movsb
    ret

    .globl memset
memset:
    mov r8, rdi
    mov eax, esi
    mov rcx, rdx
    rep stosb
    mov rax, r8
    ret

// What a signal handler returns to.
    .globl runtime_signal_return
runtime_signal_return:
    mov eax, 15 // rt_sigreturn
    syscall

    .section .note.GNU-stack, "", @progbits
