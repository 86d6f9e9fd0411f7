// The same ways to leak as in Leaks.cs, in other shapes: small objects, other collections, and
// work done by async methods. Usage: Variants NAME. Prints "ready" first.
using System;
using System.Collections.Concurrent;
using System.Collections.Generic;
using System.Diagnostics;
using System.IO;
using System.Text;
using System.Threading;
using System.Threading.Channels;
using System.Threading.Tasks;

sealed class Reading { public double Value; public string Unit; }
sealed class Sensor { public List<Reading> Readings = new() { new(), new(), new() }; }
sealed class Thumbnail { public int[] Pixels = new int[64]; }
sealed class ThumbnailCache { public Dictionary<Guid, Thumbnail> Items = new(); }
sealed class View { public long[] State = new long[32]; public void Refresh(int n) => State[0] = n; }
sealed class Heartbeat { public char[] Peer = new char[200]; public void Beat(object o, EventArgs e) { } }
sealed class Job { public byte[] Input = new byte[500]; }
sealed class Scope { public Scope Outer; public string Label = new('s', 300); }
sealed class Session { public StringBuilder Log = new(300); }
sealed class SessionStore { public ConcurrentDictionary<long, Session> Open = new(); }
sealed class Message { public byte[] Body = new byte[2000]; }
sealed class Export : IDisposable
{
    public MemoryStream Data = new(1000);
    public void Dispose() => Data.Dispose();
}

static class Variants
{
    static readonly ConcurrentQueue<Sensor> Seen = new();
    static readonly LinkedList<Message> Outbox = new();
    static readonly List<byte[]> Blobs = new();
    static readonly List<long> Latencies = new();
    static readonly List<Export> Exports = new();
    static readonly ThumbnailCache Thumbnails = new();
    static readonly AsyncLocal<Scope> Current = new();
    static readonly CancellationTokenSource Stopping = new();
    static readonly Channel<Message> Work = Channel.CreateBounded<Message>(
        new BoundedChannelOptions(1500) { FullMode = BoundedChannelFullMode.DropOldest });
    static readonly Dictionary<int, Thumbnail> Popular = new();
    static event Action<int> Updated;

    static async Task Wait(Job job, int ms)
    {
        await Task.Delay(ms);
        job.Input[0]++;
    }

    static void Step(string name, int i, SessionStore store)
    {
        switch (name)
        {
            case "static": Seen.Enqueue(new Sensor()); break;
            case "linked": Outbox.AddLast(new Message()); break;
            case "bytes": Blobs.Add(new byte[1000]); break;
            case "numbers": for (int n = 0; n < 500; n++) Latencies.Add(n); break;
            case "cache": Thumbnails.Items[Guid.NewGuid()] = new Thumbnail(); break;
            case "event": Updated += new View().Refresh; break;
            case "timer":
                var timer = new System.Timers.Timer(100_000);
                timer.Elapsed += new Heartbeat().Beat;
                timer.Start();
                break;
            case "undisposed": CancellationTokenSource.CreateLinkedTokenSource(Stopping.Token); break;
            case "exports": Exports.Add(new Export()); break;
            case "async": Current.Value = new Scope { Outer = Current.Value }; break;
            case "delay": _ = Wait(new Job(), 3_600_000); break;
            case "singleton": store.Open[i] = new Session(); break;
            case "slow": if (i % 100 == 0) Seen.Enqueue(new Sensor()); break;

            case "channel": Work.Writer.TryWrite(new Message()); break;
            case "inflight": _ = Wait(new Job(), 500 + i * 7919 % 2000); break;
            case "popular": Popular.TryAdd(Random.Shared.Next(1200), new Thumbnail()); break;
            case "expiring":
                store.Open[i] = new Session();
                if (i % 1000 == 0)
                    foreach (long key in store.Open.Keys)
                        if (key < i - 200) store.Open.TryRemove(key, out _);
                break;
            case "large": if (i % 20 == 0) GC.KeepAlive(new byte[Random.Shared.Next(90_000, 900_000)]); break;
            default: throw new ArgumentException(name);
        }
    }

    static async Task Main(string[] args)
    {
        var store = new SessionStore();
        var clock = Stopwatch.StartNew();
        Console.WriteLine("ready");
        for (int i = 0; ; await Task.Delay(25))
            while (i < clock.ElapsedMilliseconds / 2) Step(args[0], i++, store);
    }
}
