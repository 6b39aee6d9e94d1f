// Pod is the one program in the image that real nodes run.
//
//	pod                 holds a sandbox
//	pod app             starts, serves and stops as its environment says
//	pod hook DURATION   is a preStop hook that takes so long
//
// It tells the lab what happens to it, a line at a time, over a connection that
// lasts as long as it does.
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	term := make(chan os.Signal, 1)
	signal.Notify(term, syscall.SIGTERM)
	if len(os.Args) == 1 {
		<-term
		return
	}
	lab, err := net.Dial("tcp", os.Getenv("LAB"))
	if err != nil {
		log.Fatal(err)
	}
	report := func(event string, code int) {
		fmt.Fprintln(lab, os.Getenv("NODE"), os.Getenv("UID"), event, code, time.Now().UnixNano())
	}
	if os.Args[1] == "hook" {
		report("hook", 0)
		<-after(os.Args[2])
		return
	}
	report("started", 0)
	code := run(term, report)
	report("exited", code)
	os.Exit(code)
}

// run serves on port 80 from the end of its start until SIGTERM, and returns its
// exit code. Port 81 is for the readiness probe, and stays open.
func run(term <-chan os.Signal, report func(string, int)) int {
	var done, stopped <-chan time.Time
	interrupted := 0
	if work := os.Getenv("RUN"); work != "" {
		done, interrupted = after(work), 128+int(syscall.SIGTERM)
	}
	started, server := after(os.Getenv("START")), new(http.Server)
	http.HandleFunc("/", func(http.ResponseWriter, *http.Request) {})
	for {
		select {
		case <-started:
			go server.Serve(listen(":80"))    //nolint:errcheck // It ends with the process.
			go http.Serve(listen(":81"), nil) //nolint:errcheck // So does this.
			report("ready", 0)
		case <-term:
			report("signalled", 0)
			term = nil
			if stopped = after(os.Getenv("STOP")); stopped != nil {
				_ = server.Shutdown(context.Background())
			}
		case <-stopped:
			return interrupted
		case <-done:
			return 0
		}
	}
}

// after takes a Go duration. An empty one is zero, and a negative one never passes.
func after(duration string) <-chan time.Time {
	if d, _ := time.ParseDuration(duration); d >= 0 {
		return time.After(d)
	}
	return nil
}

func listen(address string) net.Listener {
	l, err := net.Listen("tcp", address)
	if err != nil {
		log.Fatal(err)
	}
	return l
}
