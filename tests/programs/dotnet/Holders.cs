// Growth that only its holder explains: a bound, a pool, spare room, or structures.
// Usage: Holders NAME. Prints "ready" first. Needs the libraries of Microsoft.AspNetCore.
using System;
using System.Buffers;
using System.Collections.Concurrent;
using System.Collections.Generic;
using System.Diagnostics;
using System.IO;
using System.Runtime.InteropServices;
using System.Threading;
using System.Threading.Channels;
using System.Threading.Tasks;
using Microsoft.Extensions.Caching.Memory;

sealed class Parcel { public byte[] Content = new byte[1000]; public void Open(Task task) { } }
struct Tag { public int Number; public byte[] Content; }
sealed class Recent(int limit)
{
    readonly int _capacity = limit;
    readonly Queue<Parcel> items = new();
    public void Add(bool evicts)
    {
        items.Enqueue(new Parcel());
        if (evicts && items.Count > _capacity) items.Dequeue();
    }
}

static class Holders
{
    static readonly List<Tag> Tags = new();
    static readonly List<MemoryStream> Streams = new();
    static readonly ConcurrentQueue<long> Times = new();
    static readonly List<Parcel> Parcels = new();
    static readonly List<WeakReference<Parcel>> Watchers = new();
    static readonly ConcurrentDictionary<int, Task<Parcel>> Loads = new();
    static readonly TaskCompletionSource Never = new();
    static readonly Recent Large = new(20_000), Small = new(10);
    static readonly Parcel[] Ring = new Parcel[20_000];
    static readonly MemoryCache Sized = new(new MemoryCacheOptions { SizeLimit = 20_000 });
    static readonly MemoryCache Timed = new(new MemoryCacheOptions());
    static readonly Channel<Parcel> Work = Channel.CreateBounded<Parcel>(20_000);

    static async Task<Parcel> Load()
    {
        await Task.Yield();
        return new Parcel();
    }

    static void Rent(int count, int size)
    {
        byte[] array = ArrayPool<byte>.Shared.Rent(size);
        if (count > 1) Rent(count - 1, size);
        ArrayPool<byte>.Shared.Return(array);
    }

    static void Step(string name, int i)
    {
        switch (name)
        {
            case "tagged": Tags.Add(new Tag { Number = i, Content = new byte[1000] }); break;
            case "streams": Streams.Add(new MemoryStream(4000)); break;
            case "queued": for (int n = 0; n < 200; n++) Times.Enqueue(n); break;
            case "rare": if (i % 80 == 0) Parcels.Add(new Parcel()); break;
            case "tasks": (Loads[i] = Load()).Wait(); break;
            case "continued": Never.Task.ContinueWith(new Parcel().Open); break;
            case "overrun": Small.Add(evicts: false); break;
            case "blocks":
                if (i % 25 == 0) Marshal.Copy(new byte[1 << 20], 0, Marshal.AllocHGlobal(2 << 20), 1 << 20);
                break;

            case "limit": Large.Add(evicts: true); break;
            case "ring": Ring[i % Ring.Length] = new Parcel(); break;
            case "sized": Sized.Set(i, new Parcel(), new MemoryCacheEntryOptions { Size = 1 }); break;
            case "expiry": Timed.Set(i, new Parcel(), TimeSpan.FromMinutes(5)); break;
            case "channel": Work.Writer.TryWrite(new Parcel()); break;

            case "rented": Rent(Math.Min(i / 50 + 1, 32), 64 << 10); break;
            case "weak":
                Watchers.RemoveAll(watcher => !watcher.TryGetTarget(out _));
                Watchers.Add(new WeakReference<Parcel>(new Parcel()));
                break;
            default: throw new ArgumentException(name);
        }
    }

    static void Main(string[] args)
    {
        var clock = Stopwatch.StartNew();
        Console.WriteLine("ready");
        for (int i = 0; ; Thread.Sleep(20))
            while (i < clock.ElapsedMilliseconds / 10) Step(args[0], i++);
    }
}
