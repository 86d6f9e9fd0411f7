// Does what each line on standard input says, and answers with one line.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hindcast/record.h"

static const char *library_path;
static void *library;

static void wait_for_line(void)
{
    char line[64];
    puts("called back");
    if (!fgets(line, sizeof line, stdin))
        exit(1);
}

static void *function(const char *name)
{
    if (!library && !(library = dlopen(library_path, RTLD_LAZY)))
        exit(1);
    return dlsym(library, name);
}

static void *greet(void *unused)
{
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    ((void (*)(int, double))function("plugin_greet"))(7, 0.5);
    return unused;
}

static void *overlap(void *unused)
{
    for (int i = 0; i < 5; i++) {
        if (!hindcast_record_start() || !hindcast_is_recording())
            abort();
        hindcast_record_mark("overlap");
        hindcast_record_stop();
        usleep(i * 3000);
    }
    return unused;
}

static void in_threads(void *(*run)(void *), int count)
{
    pthread_t threads[4];
    for (int i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, run, NULL);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

static void use_library(const char *line)
{
    if (!strcmp(line, "greet")) {
        in_threads(greet, 1);
    } else if (!strcmp(line, "callback")) {
        ((void (*)(void (*)(void)))function("plugin_call"))(wait_for_line);
    } else if (!strcmp(line, "often")) {
        long sum = 0, (*add)(long) = function("plugin_add");
        for (long i = 0; i < 1000; i++, usleep(200))
            sum += add(i);
        printf("sum %ld\n", sum);
    } else if (!strcmp(line, "fork")) {
        if (!fork())
            exit(greet(NULL) != NULL);
        wait(NULL);
    } else if (!strcmp(line, "load")) {
        printf("loaded %d\n", function("plugin_add") != NULL);
    } else if (!strcmp(line, "unload")) {
        printf("unloaded %d\n", dlclose(library));
        library = NULL;
    } else {
        printf("%s %d\n", line, hindcast_is_recording());
    }
}

int main(int argc, char **argv)
{
    library_path = argv[argc - 1];
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    for (char line[64]; fgets(line, sizeof line, stdin);) {
        line[strcspn(line, "\n")] = '\0';
        if (!strcmp(line, "start")) {
            printf("started %d\n", hindcast_record_start());
        } else if (!strcmp(line, "stop")) {
            hindcast_record_stop();
            puts("stopped");
        } else if (!strcmp(line, "mark")) {
            hindcast_record_mark("from inside");
            puts("marked");
        } else if (!strcmp(line, "overlap")) {
            in_threads(overlap, 4);
            puts("overlapped");
        } else if (!strcmp(line, "child")) { // which serves until "exit"
            if (fork())
                wait(NULL);
            printf("%d\n", getpid());
        } else if (!strcmp(line, "exit")) {
            exit(0);
        } else if (!strcmp(line, "exec")) {
            execv("/proc/self/exe", argv);
        } else {
            use_library(line);
        }
    }
    return 5;
}
