package migrate

import (
	"fmt"
	"io"
	"os"
)

// Run converts the file at path, or stdin for "-". The script goes to
// stdout and the report to stderr. The caller prints the error.
func Run(path string, stdin io.Reader, stdout, stderr io.Writer) error {
	if path != "-" {
		file, err := os.Open(path)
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
