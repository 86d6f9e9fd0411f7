// A library for counted.c to load.
int plugged(int n)
{
    return n * 10;
}
