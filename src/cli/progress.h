// A progress bar on standard error, if that is a terminal and the work takes a while.
#pragma once

// `done` runs from 0 to 1, which takes the bar away.
void progress_show(const char *what, double done);
