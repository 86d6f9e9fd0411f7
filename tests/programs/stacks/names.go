// Blocks in a system call under a Go method.
package main

import (
	"os"
	"syscall"
)

type queue struct{}

//go:noinline
func (q *queue) wait() {
	os.Stdout.WriteString("ready\n")
	for {
		syscall.Read(0, make([]byte, 1))
	}
}

func main() {
	new(queue).wait()
}
