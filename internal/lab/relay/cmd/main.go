// Command relay is the bootstrap of a container that uses the lab. It serves the
// addresses in ./sockets on the container's loopback, and runs ./drainer.
package main

import (
	"fmt"
	"os"
	"os/exec"

	"lastcall/internal/lab/relay"
)

func main() {
	err := relay.Import("sockets")
	if err == nil {
		function := exec.Command("./drainer")
		function.Stdout, function.Stderr = os.Stdout, os.Stderr
		err = function.Run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "relay:", err)
		os.Exit(1)
	}
}
