package main

import (
	"archive/zip"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const templatePath = "../../template.yaml"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// complete runs the program on a new directory, and returns what it wrote.
func complete(t *testing.T) (zipped, stackSet []byte) {
	dir := filepath.Join(t.TempDir(), "lastcall-v1-arm64")
	must(0, errors.Join(
		os.MkdirAll(dir+"/function", 0o755),
		os.WriteFile(dir+"/function/bootstrap", []byte("binary"), 0o600),
		os.WriteFile(dir+"/template.yaml", must(os.ReadFile(templatePath)), 0o600),
		writeZip(dir), writeStackSet(dir),
	))
	return must(os.ReadFile(dir + "/function.zip")), must(os.ReadFile(dir + "/stackset.json"))
}

func TestTwoRunsWriteTheSameBytes(t *testing.T) {
	zip1, template1 := complete(t)
	zip2, template2 := complete(t)
	if !bytes.Equal(zip1, zip2) || !bytes.Equal(template1, template2) {
		t.Error("they differ")
	}
}

func TestLambdaCanRunWhatIsInTheZip(t *testing.T) {
	zipped, _ := complete(t)
	archive := must(zip.NewReader(bytes.NewReader(zipped), int64(len(zipped))))
	if mode, text := archive.File[0].Mode(), must(fs.ReadFile(archive, "bootstrap")); mode != 0o755 || string(text) != "binary" {
		t.Errorf("got %v, %q", mode, text)
	}
}

func TestTheStackSetNeedsNoTransformAndNoStackName(t *testing.T) {
	_, template := complete(t)
	for text, want := range map[string]bool{
		"Transform": false, "AWS::Serverless": false, "AWS::StackName": false,
		"function:${Name}": true, "${RoleName}-${AWS::Region}": true, `"lastcall/lastcall-v1-arm64.zip"`: true,
	} {
		if strings.Contains(string(template), text) != want {
			t.Errorf("has %s: want %t", text, want)
		}
	}
}
