// A GLib main loop and a pool of three threads. With an argument, one blocks inside its task,
// in the very call that an idle one waits in. The declarations spare the tests GLib's headers.
#include <stdio.h>

void *g_thread_pool_new(void (*task)(void *, void *), void *data, int threads, int exclusive,
                        void **error);
int g_thread_pool_push(void *pool, void *data, void **error);
void *g_async_queue_new(void);
void *g_async_queue_pop(void *queue);
void g_async_queue_push(void *queue, void *item);
void *g_main_loop_new(void *context, int running);
void g_main_loop_run(void *loop);
unsigned g_unix_signal_add(int signal, int (*handler)(void *), void *data);

static void stuck_task(void *entered, void *data)
{
    (void)data;
    g_async_queue_push(entered, entered);
    puts(g_async_queue_pop(g_async_queue_new()));
}

static int on_signal(void *data)
{
    return data != NULL;
}

int main(int argc, char **argv)
{
    (void)argv;
    void *pool = g_thread_pool_new(stuck_task, NULL, 3, 1, NULL);
    g_unix_signal_add(1, on_signal, NULL); // starts GLib's own worker thread
    if (argc > 1) {
        void *entered = g_async_queue_new();
        g_thread_pool_push(pool, entered, NULL);
        g_async_queue_pop(entered);
    }
    puts("ready");
    fflush(stdout);
    g_main_loop_run(g_main_loop_new(NULL, 0));
    return 0;
}
