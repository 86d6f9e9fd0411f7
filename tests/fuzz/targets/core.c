// A process's core with its program: notes, link map, symbols, Go's table, CFI and variables.
#include "fuzz/reports.h"

FUZZ_TARGET(core)
{
    DEFER(evidence_close) struct evidence evidence = {0};
    if (!fuzz_open_core(&evidence, data, size))
        return;
    fuzz_report_why(&evidence);
    fuzz_run_commands(&evidence, "lm\nr\n.frame 1; dv\n.frame 2; dv\ndx *head\ndx bits");
}
