// A worker in the generic host, with services from its container. Usage: Hosted NAME.
// Its libraries come with Microsoft.AspNetCore.App. Prints "ready" first.
using System;
using System.Collections.Concurrent;
using System.Collections.Generic;
using System.Diagnostics;
using System.Linq;
using System.Threading;
using System.Threading.Channels;
using System.Threading.Tasks;
using Microsoft.Extensions.Caching.Memory;
using Microsoft.Extensions.DependencyInjection;
using Microsoft.Extensions.Hosting;
using Microsoft.Extensions.Options;

var builder = Host.CreateEmptyApplicationBuilder(new());
builder.Services.AddMemoryCache(options => options.SizeLimit = args[0] == "limited" ? 300 : null);
builder.Services.AddTransient<UnitOfWork>().AddSingleton<Metrics>().AddSingleton(args);
builder.Services.AddHostedService<Worker>();
await builder.Build().RunAsync();

sealed class Profile { public byte[] Avatar = new byte[3000]; }
sealed class Frame { public byte[] Pixels = new byte[300_000]; }
sealed class Limits { public int Most { get; set; } }
sealed class UnitOfWork : IDisposable
{
    readonly byte[] changes = new byte[3000];
    public void Dispose() => changes[0] = 0;
}
sealed class Client
{
    readonly byte[] state = new byte[3000];
    public Client(IOptionsMonitor<Limits> limits) => limits.OnChange(_ => state[0]++);
}
sealed record Sample(string Route, double[] Times);
sealed class Metrics
{
    public ConcurrentQueue<Sample> Samples { get; } = new();
}

sealed class Worker(string[] args, IServiceProvider services, IMemoryCache cache, Metrics metrics)
    : BackgroundService
{
    readonly Channel<Profile> backlog = Channel.CreateUnbounded<Profile>();
    readonly List<Frame> frames = new();

    void Step(int i, List<Profile> local)
    {
        switch (args[0])
        {
            case "cache": cache.Set(i, new Profile()); break;
            case "transient": services.GetRequiredService<UnitOfWork>(); break;
            case "options": _ = new Client(services.GetRequiredService<IOptionsMonitor<Limits>>()); break;
            case "metrics": metrics.Samples.Enqueue(new($"/r/{i}", new double[100])); break;
            case "backlog":
                backlog.Writer.TryWrite(new Profile());
                if (i % 3 == 0) backlog.Reader.TryRead(out _);
                break;
            case "frames": if (i % 100 == 0) frames.Add(new Frame()); break;
            case "bursts": if (i % 250 == 0) local.AddRange(Enumerable.Range(0, 200).Select(_ => new Profile())); break;

            case "limited": cache.Set(i, new Profile(), new MemoryCacheEntryOptions { Size = 1 }); break;
            case "scoped":
                using (var scope = services.CreateScope()) scope.ServiceProvider.GetRequiredService<UnitOfWork>();
                break;
            case "flushed":
                metrics.Samples.Enqueue(new($"/r/{i}", new double[300]));
                if (i % 500 == 0) metrics.Samples.Clear();
                break;
            case "ring":
                if (i % 10 == 0) frames.Add(new Frame());
                if (frames.Count > 30) frames.RemoveAt(0);
                break;
            default: throw new ArgumentException(args[0]);
        }
    }

    protected override async Task ExecuteAsync(CancellationToken stopping)
    {
        var local = new List<Profile>();
        using var timer = new PeriodicTimer(TimeSpan.FromMilliseconds(30));
        var clock = Stopwatch.StartNew();
        Console.WriteLine("ready");
        for (int i = 0; await timer.WaitForNextTickAsync(stopping); )
            while (i < clock.ElapsedMilliseconds / 10) Step(i++, local);
    }
}
