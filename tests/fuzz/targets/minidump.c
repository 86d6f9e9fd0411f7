// A minidump, then its module's PE image, Breakpad symbols and PDB: through every stack walker.
#include "fuzz/reports.h"

FUZZ_TARGET(minidump)
{
    struct cursor input = cursor_over(data, size), dump = fuzz_part(&input);
    fuzz_offer_part("*.dll", &input);
    fuzz_offer_part("*.sym", &input);
    fuzz_offer_part("*.pdb", &input);
    DEFER(evidence_close) struct evidence evidence = {0};
    vec_push(&evidence.symbol_options.folders, ".");
    if (!fuzz_open(&evidence, dump.data, dump.size))
        return;
    fuzz_report_why(&evidence);
    fuzz_run_commands(&evidence, "lm\n!handle\n!runaway\n.ecxr; r");
}
