// Lets a command that runs until it is told to stop finish its output first.
#pragma once

#include "base/common.h"

// From now on, the first SIGINT, SIGTERM or SIGHUP only interrupts a wait. A second ends us.
void interrupt_catch(void);
bool interrupt_came(void);
