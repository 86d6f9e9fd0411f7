// A TCP port on 127.0.0.1 that only its own user can use.
#pragma once

#include "base/error.h"

struct error *loopback_listen(uint16_t *port, int *out); // port 0 becomes a free one
// *out is -1 if the caller was turned away.
struct error *loopback_accept(int listener, int *out);
