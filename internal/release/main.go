// Release completes the directory of a function's archive for `make dist`. From
// function/bootstrap it writes function.zip, and from template.yaml, stackset.json.
package main

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: release DIRECTORY")
		os.Exit(2)
	}
	if err := errors.Join(writeZip(os.Args[1]), writeStackSet(os.Args[1])); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// writeZip gives the same bytes for the same binary.
func writeZip(dir string) error {
	binary, err := os.ReadFile(filepath.Join(dir, "function", "bootstrap"))
	if err != nil {
		return err
	}
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	header := &zip.FileHeader{Name: "bootstrap", Method: zip.Deflate, Modified: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)}
	header.SetMode(0o755)
	w, err := archive.CreateHeader(header)
	if err != nil {
		return err
	}
	_, err = w.Write(binary)
	if err := errors.Join(err, archive.Close()); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "function.zip"), out.Bytes(), 0o644)
}

func writeStackSet(dir string) error {
	template, err := expand(filepath.Join(dir, "template.yaml"))
	if err != nil {
		return err
	}
	text, err := json.MarshalIndent(forStackSets(template, "lastcall/"+filepath.Base(dir)+".zip"), "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "stackset.json"), append(text, '\n'), 0o644)
}
