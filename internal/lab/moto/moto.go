// Package moto runs OpenTofu and the AWS CLI against moto, an AWS that this
// project did not write. `make check-terraform` installs all three.
package moto

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"lastcall/internal/lab"
)

// Region is where every command works unless it is told otherwise.
const Region = "eu-west-1"

// Server is moto with a scratch directory, to which its methods' paths are relative.
type Server struct {
	URL, Dir string
	Env      []string

	t *testing.T
}

// Release is the directory of the unpacked archive under test.
func Release(t *testing.T) string {
	dir := os.Getenv("LASTCALL_RELEASE")
	if dir == "" {
		t.Fatal("LASTCALL_RELEASE is not set: run make check-terraform")
	}
	return dir
}

// Start runs a server on loopback until the test ends.
func Start(t *testing.T) *Server {
	s := &Server{Dir: t.TempDir(), t: t}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	s.check(err)
	free.Close()
	s.URL = "http://" + free.Addr().String()
	s.Env = []string{
		"PATH=" + program("") + ":" + os.Getenv("PATH"), "HOME=" + s.Dir, "AWS_ENDPOINT_URL=" + s.URL, "AWS_REGION=" + Region,
		"AWS_ACCESS_KEY_ID=moto", "AWS_SECRET_ACCESS_KEY=moto", "AWS_EC2_METADATA_DISABLED=true", "AWS_DEFAULT_OUTPUT=text",
		"MOTO_IAM_LOAD_MANAGED_POLICIES=true", "TF_INPUT=false", "TF_CLI_ARGS=-no-color",
	}
	server := s.command("moto_server", "--host", "127.0.0.1", "--port", fmt.Sprint(free.Addr().(*net.TCPAddr).Port))
	s.check(server.Start())
	t.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	for began := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		resp, err := http.Get(s.URL + "/moto-api/")
		if err == nil {
			resp.Body.Close()
			return s
		}
		if time.Since(began) > 2*time.Minute {
			t.Fatal(err)
		}
	}
}

func program(name string) string { return lab.Path(".build", "extra", "bin", name) }

func (s *Server) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *Server) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(program(name), args...)
	cmd.Dir, cmd.Env = s.Dir, s.Env
	return cmd
}

// Copy copies a directory into the scratch directory.
func (s *Server) Copy(from, to string) {
	s.check(os.CopyFS(filepath.Join(s.Dir, to), os.DirFS(from)))
}

// Write makes a file in the scratch directory.
func (s *Server) Write(path, text string) {
	path = filepath.Join(s.Dir, path)
	s.check(errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o600)))
}

// Run returns a command's output, or fails the test.
func (s *Server) Run(cmd *exec.Cmd) string {
	s.t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		s.t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return strings.TrimSpace(string(out))
}

// AWS formats its arguments, and runs the AWS CLI with the words.
func (s *Server) AWS(words string, args ...any) string {
	s.t.Helper()
	return s.Run(s.command("aws", strings.Fields(fmt.Sprintf(words, args...))...))
}

// Tofu is an OpenTofu command for the configuration in dir.
func (s *Server) Tofu(dir string, args ...string) *exec.Cmd {
	return s.command("tofu", append([]string{"-chdir=" + dir}, args...)...)
}

// Init gives a configuration the installed providers.
func (s *Server) Init(dir string) {
	s.t.Helper()
	s.Run(s.Tofu(dir, "init", "-plugin-dir="+lab.Path(".build", "extra", "plugins")))
}

// Apply applies all of a configuration but some addresses, and what depends on them.
func (s *Server) Apply(dir string, except []string) {
	s.t.Helper()
	args := []string{"apply", "-auto-approve"}
	for _, address := range except {
		args = append(args, "-exclude="+address)
	}
	s.Run(s.Tofu(dir, args...))
}

// Lacking lists the resources of a call of Lastcall's module for which moto has
// no API. Its CloudWatch does not speak the provider's protocol, CBOR.
func Lacking(module string) []string {
	return append(Monitoring(module), module+".aws_eks_access_entry.this", module+".aws_lambda_function_recursion_config.this")
}

// Monitoring is the part of Lacking on which nothing depends.
func Monitoring(module string) []string {
	return []string{
		module + ".aws_cloudwatch_metric_alarm.this", module + ".aws_cloudwatch_dashboard.this", module + ".aws_cloudwatch_query_definition.this",
	}
}
