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

// These three run natively, on the program's stack, with a call in the registers. rbx points to a
// struct way_back.
    .set TRANSFERRED, 0
    .set CALL, 8
    .set SAVED_RBX, 64
    .set SAVED_PC, 72
    .set LINGERING, 80
    .set LENGTH_AT, 88
    .set LENGTH_LEFT, 96

// The rest of the last message that sendmmsg has counted, and then those after it.
function finish_message_natively
    syscall
    test rax, rax
    jle add_nothing
    mov eax, [rsi + 56] // msg_len
    mov rsi, [rbx + LENGTH_AT]
    add [rsi], eax
    cmp rax, [rbx + LENGTH_LEFT]
    jne add_nothing
    add rsi, 8
    mov edx, [rbx + CALL + 24]
    sub edx, [rbx + TRANSFERRED]
    mov rax, [rbx + CALL]

function finish_call_natively
    syscall
    cmp qword ptr [rbx + TRANSFERRED], 0
    je go_past_call
    test rax, rax
    jns 1f
add_nothing:
    xor eax, eax
1:  add rax, [rbx + TRANSFERRED]
go_past_call:
    mov rcx, [rbx + SAVED_PC]
go_back:
    mov r11, rax
    load_call rbx + CALL
    mov rax, r11
    mov r11, [rbx + LINGERING]
    mov rbx, [rbx + SAVED_RBX]
    lock dec dword ptr [r11]
    jmp rcx

    mov eax, 7 // never runs, but tells wait_identify_restarted that this is poll
function await_socket_natively
    syscall
    cmp rax, -4 // EINTR
    je go_past_call
    test rax, rax
    mov rax, -11 // EAGAIN
    jz go_past_call
    mov rax, [rbx + CALL]
    mov rcx, [rbx + SAVED_PC]
    sub rcx, 2
    jmp go_back

function return_through_frame
    mov rsp, rdi
    jmp runtime_signal_return

    .section .note.GNU-stack, "", @progbits
