// The recording runtime's assembly: its start, and code that its signal handler knows by address.
    .intel_syntax noprefix
    .text

.macro function name
    .globl \name
\name:
.endm

// The recorder points a thread here with rsp at its struct thread.
function runtime_start
    cld
    mov rdi, rsp
    call thread_attached

// So does the signal handler after a fault in translated code.
function fault_entry
    call thread_faulted
    jmp runtime_enter_cache

// None of these uses the stack, so the handler can send any of them to a `ret`.
function safe_start
function safe_copy
    mov rcx, rdx
    rep movsb
    jmp succeeded

function safe_copy_words
    xor ecx, ecx
1:  mov rax, [rsi + rcx]
    mov [rdi + rcx], rax
    add rcx, 8
    cmp rcx, rdx
    jb 1b
    jmp succeeded

.macro by_size one, two, four, eight
    cmp r8, 2
    jb \one
    je \two
    cmp r8, 8
    jb \four
    je \eight
.endm

function safe_store
    mov r8, rdx
    mov rax, [rsi]
    by_size 1f, 2f, 4f, 8f
1:  mov [rdi], al
    jmp succeeded
2:  mov [rdi], ax
    jmp succeeded
4:  mov [rdi], eax
    jmp succeeded
8:  mov [rdi], rax
succeeded:
    mov eax, 1
    ret

function safe_exchange_start
function safe_exchange
    mov r9, rbx
    mov r8, rcx
    mov rbx, [rdx]
    mov rax, [rsi]
    by_size 1f, 2f, 4f, 8f
    mov rcx, [rdx + 8]
    mov rdx, [rsi + 8]
    lock cmpxchg16b [rdi]
    jmp 9f
1:  lock cmpxchg [rdi], bl
    jmp 9f
2:  lock cmpxchg [rdi], bx
    jmp 9f
4:  lock cmpxchg [rdi], ebx
    jmp 9f
8:  lock cmpxchg [rdi], rbx
9:  sete al
    movzx eax, al
    mov rbx, r9
    ret
function safe_end

function safe_failed
    xor eax, eax
    ret

function safe_exchange_failed
    mov rbx, r9
    mov eax, -1
    ret

.macro load_call from
    mov rax, [\from]
    mov rdx, [\from + 24]
    mov r10, [\from + 32]
    mov r8, [\from + 40]
    mov r9, [\from + 48]
    mov rsi, [\from + 16]
    mov rdi, [\from + 8]
.endm

// A signal inside the window sends the thread to syscall_interrupted. That covers a call that the
// kernel wants to restart too, because the kernel first steps back onto the instruction.
function safe_syscall
    mov r11, rdi
    mov rcx, rsi
    load_call rcx
function syscall_window_start
    cmp dword ptr [r11], 0
    jne syscall_interrupted
    syscall
function syscall_window_end
    ret
function syscall_interrupted
    mov rax, -512
    ret

// The call's stack argument is the child's struct thread.
function clone_into_runtime
    mov rcx, rdi
    load_call rcx
    syscall
    test rax, rax
    jz 1f
    ret
1:  mov rdi, rsp
    call thread_born
    jmp runtime_enter_cache

// Runs natively, on the program's stack. rbx points to a struct way_back.
function finish_call_natively
    syscall
    cmp qword ptr [rbx], 0
    je 2f
    test rax, rax
    jns 1f
    xor eax, eax
1:  add rax, [rbx]
2:  mov rdi, [rbx + 8]
    mov rsi, [rbx + 16]
    mov rdx, [rbx + 24]
    mov r10, [rbx + 32]
    mov rcx, [rbx + 48]
    mov r11, [rbx + 56]
    mov rbx, [rbx + 40]
    lock dec dword ptr [r11]
    jmp rcx

function return_through_frame
    mov rsp, rdi
    jmp runtime_signal_return

    .section .note.GNU-stack, "", @progbits
