package migrate

import (
	"errors"
	"fmt"
	"io"
	"os"
)

// Run converts the file that args name, or stdin for "-". The script goes to
// stdout and the report to stderr. The caller prints the error.
func Run(args []string, stdin io.Reader, stdout, stderr io.Writer) error {
	if len(args) != 1 {
		return errors.New("name one file, or - for standard input")
	}
	if args[0] != "-" {
		file, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer file.Close()
		stdin = file
	}
	m, err := Convert(stdin)
	if err != nil {
		return err
	}
	script, err := m.Script()
	if err != nil {
		return err
	}
	fmt.Fprint(stderr, m.Report())
	_, err = io.WriteString(stdout, script)
	return err
}
