// Leaves the Go runtime with spare threads, while the main goroutine reads its input.
package main

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"
)

func main() {
	var group sync.WaitGroup
	for i := 0; i < 4; i++ {
		group.Add(1)
		go func() {
			defer group.Done()
			syscall.Nanosleep(&syscall.Timespec{Nsec: 50e6}, nil)
		}()
	}
	group.Wait()
	runtime.GC()
	fmt.Println("ready")
	os.Stdin.Read(make([]byte, 1))
}
