#include "record/trap_code.h"

#include <string.h>

#include "record/beacon.h"

struct parameters {
    uint64_t beacon, text, text_size;
    uint32_t nonce, is_entry;
    struct timespec patience;
};

_Static_assert(offsetof(struct beacon_page, served) == 12 &&
                   offsetof(struct beacon_page, entries) == 16,
               "the offsets in the code below");

// It keeps every register, and goes back to the start of the site. r12 is the bell's value before
// it rang, with bit 32 set.
__asm__(
    ".pushsection .rodata\n"
    ".intel_syntax noprefix\n"
    ".macro trap_futex word, operation\n"
    "    lea rdi, [rbx + \\word]; mov esi, \\operation; mov eax, 202; syscall\n"
    ".endm\n"
    "trap_code_start:\n"
    "    pushfq; push rax; push rcx; push rdx; push rsi; push rdi; push r10; push r11\n"
    "    push rbx; push r12\n"
    "    sub qword ptr [rsp + 80], 5\n"
    "trap_code_saved:\n"
    "    mov rbx, [rip + trap_code_end]\n"
    "    xor r12d, r12d\n"
    // A message tells whether we are recorded by now, and whether the beacon is there.
    "2:  mov edx, [rip + trap_code_end + 24]\n"
    "    trap_futex 8, 1\n"
    "    test rax, rax; jg 5f; js 4f\n"
    "    cmp [rbx], edx; jne 4f\n"
    "    test dword ptr [rbx + 64], 0x3fffffff; jz 4f\n"
    "    test r12, r12; jnz 3f\n"
    "    mov eax, [rip + trap_code_end + 28]; lock add [rbx + 16], eax\n"
    "    inc r12d; lock xadd [rbx + 4], r12d; bts r12, 32\n"
    "    trap_futex 4, 1\n"
    "3:  mov edx, [rbx + 12]; mov eax, edx; sub eax, r12d; test eax, eax; jg 5f\n"
    "    lea r10, [rip + trap_code_end + 32]\n"
    "    trap_futex 12, 0\n"
    "    jmp 2b\n"
    // madvise(MADV_DONTNEED) brings the file's own bytes back.
    "4:  mov rdi, [rip + trap_code_end + 8]; mov rsi, [rip + trap_code_end + 16]\n"
    "    mov edx, 4; mov eax, 28; syscall\n"
    "    test rax, rax; jz 5f\n"
    // That fails if the program has locked its memory since.
    "    mov eax, 150; syscall\n"
    "    mov eax, 28; syscall\n"
    "5:  cmp dword ptr [rip + trap_code_end + 28], 0; jne 6f\n"
    "    lea rax, [rip + 7f]; mov [rsp + 80], rax\n"
    "trap_code_restores:\n"
    "6:  pop r12; pop rbx; pop r11; pop r10; pop rdi; pop rsi; pop rdx; pop rcx; pop rax; popfq\n"
    "7:  ret\n"
    "trap_code_end:\n"
    ".att_syntax\n"
    ".popsection\n");

extern const uint8_t trap_code_start[], trap_code_saved[], trap_code_restores[], trap_code_end[];

bool trap_code_has_saved(uint64_t offset)
{
    uintptr_t place = (uintptr_t)trap_code_start + offset;
    return place >= (uintptr_t)trap_code_saved && place <= (uintptr_t)trap_code_restores;
}

void trap_code_make(uint8_t page[GUEST_PAGE], struct span text, uint32_t nonce, bool is_entry)
{
    struct parameters parameters = {HINDCAST_BEACON_, text.start,   text.end - text.start, nonce,
                                    is_entry,         {0, 50000000}};
    size_t size = (uintptr_t)trap_code_end - (uintptr_t)trap_code_start;
    memset(page, 0, GUEST_PAGE);
    memcpy(page, trap_code_start, size);
    memcpy(page + size, &parameters, sizeof parameters);
}

bool trap_code_recognise(const uint8_t page[GUEST_PAGE], struct span *text)
{
    struct parameters parameters;
    size_t size = (uintptr_t)trap_code_end - (uintptr_t)trap_code_start;
    memcpy(&parameters, page + size, sizeof parameters);
    *text = (struct span){parameters.text, parameters.text + parameters.text_size};
    return !memcmp(page, trap_code_start, size);
}
