// One goroutine blocks in a system call and one sleeps. With an argument, others keep the scheduler and the collector busy.
package main

import (
	"fmt"
	"os"
	"syscall"
	"time"
)

var kept []byte

//go:noinline
func receive(descriptor int) {
	var one [1]byte
	for {
		syscall.Read(descriptor, one[:])
	}
}

//go:noinline
func descend(depth int) int {
	if depth == 0 {
		kept = make([]byte, 64<<10)
		return time.Now().Nanosecond()
	}
	return descend(depth-1) + 1
}

// Each new goroutine has its stack grown.
func churn() {
	done := make(chan int)
	for {
		go func() { done <- descend(200) }()
		<-done
	}
}

func main() {
	const setTracer, anyTracer = 0x59616d61, ^uintptr(0)
	syscall.RawSyscall(syscall.SYS_PRCTL, setTracer, anyTracer, 0)
	var pipe [2]int
	syscall.Pipe(pipe[:])
	go receive(pipe[0])
	go time.Sleep(time.Hour)
	if len(os.Args) > 1 {
		go churn()
		go churn()
	}
	fmt.Println("ready")
	time.Sleep(time.Hour)
}
