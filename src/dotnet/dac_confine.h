// Takes away a process's rights, before it loads foreign code.
#pragma once

#include "base/error.h"

// The one path that can be opened afterwards. It leads to the descriptor DAC_LIBRARY_FD.
#define DAC_LIBRARY_PATH "/hindcast/libmscordaccore.so"

// From here on the process can compute, and use the descriptors that it has. It cannot open a
// file, start a process, or signal or trace another.
struct error *dac_confine(void);
