// Package relay carries loopback ports into a container through Unix sockets in
// a shared directory, so that the lab listens on no network that a container can
// reach. Each socket is named for the address that it stands for.
package relay

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
)

// Export makes a loopback address available in dir, until ctx ends. Linux allows
// a socket's path 107 bytes.
func Export(ctx context.Context, dir, address string) error {
	listener, err := net.Listen("unix", filepath.Join(dir, address))
	if err != nil {
		return fmt.Errorf("exporting %s: %w", address, err)
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	go serve(listener, "tcp", address)
	return nil
}

// Import serves each address that is exported in dir, until the process ends.
func Import(dir string) error {
	sockets, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, socket := range sockets {
		listener, err := net.Listen("tcp", socket.Name())
		if err != nil {
			return err
		}
		go serve(listener, "unix", filepath.Join(dir, socket.Name()))
	}
	return nil
}

func serve(listener net.Listener, network, address string) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		go forward(client, network, address)
	}
}

// forward closes both connections when either ends, which is all that HTTP needs.
func forward(client net.Conn, network, address string) {
	defer client.Close()
	server, err := net.Dial(network, address)
	if err != nil {
		fmt.Fprintln(os.Stderr, "relay:", err)
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	_, _ = io.Copy(client, server)
}
