// Undoes what web pages, log shippers and pagers do to the characters of a listing.
#pragma once

#include "base/buffer.h"

// Rewrites decoded text in place. It never grows.
void paste_repair(struct buffer *text);
