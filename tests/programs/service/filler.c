// Fills a large buffer again and again, and aborts on a short count. usage: filler getrandom|DEVICE
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    static char buffer[2 << 20];
    int fd = argc > 1 && strcmp(argv[1], "getrandom") != 0 ? open(argv[1], O_RDONLY) : -1;
    for (int round = 0; round < 12; round++) {
        ssize_t size =
            fd < 0 ? getrandom(buffer, sizeof buffer, 0) : read(fd, buffer, sizeof buffer);
        if (size != sizeof buffer)
            abort();
    }
    return 7;
}
