// Goroutines that only signals can preempt, garbage, a recovered fault and a child process.
package main

import (
	"fmt"
	"os/exec"
	"runtime"
	"sync/atomic"
	"time"
)

func fault() (caught any) {
	defer func() { caught = recover() }()
	var nowhere *int
	return *nowhere
}

func main() {
	var stop atomic.Bool
	counts := make(chan int)
	for i := 0; i < 4; i++ {
		go func() {
			n := 0
			for ; !stop.Load(); n++ {
			}
			counts <- n
		}()
	}
	garbage := map[int][]byte{}
	for i := 0; i < 20000; i++ {
		garbage[i%5] = make([]byte, 500)
	}
	runtime.GC()
	stop.Store(true)
	for key := range garbage {
		fmt.Print(key, " ")
	}
	output, _ := exec.Command("date", "+%N").Output()
	fmt.Println(<-counts, <-counts, <-counts, <-counts, fault(), time.Now(), string(output), "done")
}
