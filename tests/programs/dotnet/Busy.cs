// Hot loops that get compiled twice, faults that become exceptions, garbage, tasks and a race.
using System;
using System.Threading.Tasks;

static class Busy
{
    static int racy;

    static long Work(long seed)
    {
        for (int i = 0; i < 400_000; i++)
        {
            int[] array = i % 100_000 == 99_999 ? null : new int[i % 64 + 1];
            try
            {
                seed = seed * 31 + array.Length + racy++;
            }
            catch (NullReferenceException)
            {
                GC.Collect();
            }
        }
        return seed;
    }

    static async Task Main()
    {
        Task<long> other = Task.Run(() => Work(DateTime.UtcNow.Ticks));
        Console.WriteLine(Work(Guid.NewGuid().GetHashCode()));
        await Task.Delay(150);
        Console.WriteLine($"{await other} {Work(1)} {racy} done");
    }
}
