// Command cmd is `make migrate`.
package main

import (
	"fmt"
	"os"

	"lastcall/internal/migrate"
)

func main() {
	if err := migrate.Run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
