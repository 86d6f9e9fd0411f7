// A library for --module.
#include <stdio.h>

void plugin_greet(int whole, double part)
{
    printf("plugin %.1f\n", whole + part);
}

// With optimisation, its last call is a tail call, which counts as the module's too.
void plugin_call(void (*back)(void))
{
    back();
    puts("plugin returns");
}

long plugin_add(long value)
{
    return value + 1;
}
