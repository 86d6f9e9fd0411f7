// Three goroutines queue for a mutex whose holder sleeps. Given an argument, it panics.
package main

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"
)

type Till struct{ lock sync.Mutex }

//go:noinline
func (till *Till) count(pause time.Duration) {
	till.lock.Lock()
	time.Sleep(pause)
	till.lock.Unlock()
}

func waitFor(function string, count int) {
	for all := make([]byte, 1<<16); ; time.Sleep(time.Millisecond) {
		if strings.Count(string(all[:runtime.Stack(all, true)]), function) >= count {
			return
		}
	}
}

func main() {
	till := &Till{}
	if len(os.Args) > 1 {
		till = nil
		till.count(0)
	}
	door, _ := net.Listen("tcp", "127.0.0.1:0")
	go http.Serve(door, nil)
	go till.count(time.Hour)
	waitFor("[sleep]", 1)
	for i := 0; i < 3; i++ {
		go till.count(0)
	}
	waitFor("SemacquireMutex", 3)
	waitFor("[IO wait]", 1)
	fmt.Println("ready")
	select {}
}
