// A team of four OpenMP threads between regions. With an argument, one blocks inside a region.
#include <stdio.h>
#include <unistd.h>

int omp_get_thread_num(void);

static __attribute__((noinline)) void wait_for_input(void)
{
    puts("ready");
    fflush(stdout);
    char byte;
    if (read(STDIN_FILENO, &byte, 1) < 0)
        perror("read");
}

int main(int argc, char **argv)
{
    (void)argv;
#pragma omp parallel num_threads(4)
    if (omp_get_thread_num() == 1 && argc > 1)
        wait_for_input();
    wait_for_input();
    return 0;
}
