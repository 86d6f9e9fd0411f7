// Addresses, code sites and registers, laid out as WinDbg does.
#pragma once

#include "cli/prompt/session.h"

// 00007f12`3456789a, or eight digits on a 32-bit target. Use as "%s", layout_address(...).string.
struct quantity layout_address(const struct session *session, uint64_t address);
int layout_address_width(const struct session *session);

// "module!function+0x1c", and with `source` " [file.c @ 12]". No newline.
void layout_frame(struct session *session, const struct frame *frame, bool source);

// Prints `lead`, then "module!symbol+0x1c" or "module+0x1234". Prints nothing, and returns false,
// for an address that neither covers.
bool layout_symbol(struct session *session, const char *lead, uint64_t address);

// The line that `~` shows for a thread.
void layout_thread(struct session *session, size_t index);

// All registers, three to a line. Those that are not known show as question marks.
void layout_registers(struct session *session, const struct registers *registers);

// A line that says where the current thread is, if that is known.
void layout_current_site(struct session *session);
