// The list of .NET processes.
#pragma once

#include "dotnet/process.h"
#include "report/text.h"

void processes_write_text(struct text *text, const struct dotnet_processes *processes);
void processes_write_json(FILE *stream, const struct dotnet_processes *processes);
