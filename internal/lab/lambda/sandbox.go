package lambda

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"lastcall/internal/lab/child"
)

// flushMark follows an invocation's output down the pipe, to show that all of
// it has been read.
const flushMark = "\x00"

// runtime is how invocations reach the function's process.
type runtime interface {
	invoke(ctx context.Context, in Invocation, deadline time.Time) ([]byte, error)
	peakRSS() int64
	close()
}

// launcher starts a program with the sandbox's environment and output.
type launcher func(program string, args []string, env ...string) (*child.Process, error)

// sandbox is one process of the function, which serves one invocation at a time.
type sandbox struct {
	runtime runtime
	output  *os.File
	flushed chan struct{}
}

func (s *Service) newSandbox() (*sandbox, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	box := &sandbox{output: w, flushed: make(chan struct{})}
	go box.read(r, s.log)
	launch := func(program string, args []string, env ...string) (*child.Process, error) {
		cmd := exec.Command(program, args...)
		cmd.Env, cmd.Stdout, cmd.Stderr = slices.Concat(s.environment(), env), w, w
		return child.Start(cmd)
	}
	if s.config.Emulator != "" {
		box.runtime, err = startEmulator(s.config, launch)
	} else {
		box.runtime, err = startRuntimeAPI(s.config, launch)
	}
	if err != nil {
		w.Close()
		return nil, fmt.Errorf("%w: %w", ErrInit, err)
	}
	return box, nil
}

func (s *Service) environment() []string {
	return append([]string{
		"AWS_LAMBDA_FUNCTION_NAME=" + s.config.Name,
		"AWS_LAMBDA_FUNCTION_VERSION=$LATEST",
		"AWS_LAMBDA_FUNCTION_MEMORY_SIZE=" + strconv.Itoa(s.config.MemoryMB),
		"AWS_LAMBDA_INITIALIZATION_TYPE=on-demand",
		"AWS_LAMBDA_LOG_GROUP_NAME=/aws/lambda/" + s.config.Name,
		"AWS_LAMBDA_LOG_STREAM_NAME=$LATEST",
		"AWS_XRAY_DAEMON_ADDRESS=" + s.xray.LocalAddr().String(),
		"AWS_XRAY_CONTEXT_MISSING=LOG_ERROR",
		"LAMBDA_TASK_ROOT=/var/task",
		"_HANDLER=bootstrap",
		"TZ=:UTC",
		"GORACE=" + os.Getenv("GORACE"), // where `make test-race` looks for reports
	}, s.config.Env...)
}

// invoke closes the sandbox unless it survives the outcome.
func (b *sandbox) invoke(ctx context.Context, in Invocation, timeout time.Duration) (result []byte, rss int64, err error) {
	deadline := time.Now().Add(timeout)
	ctx, cancel := context.WithDeadlineCause(ctx, deadline, ErrTimeout)
	defer cancel()
	result, err = b.runtime.invoke(ctx, in, deadline)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	rss = b.runtime.peakRSS()
	if survives(err) {
		fmt.Fprintln(b.output, flushMark)
		<-b.flushed
	} else {
		b.close()
	}
	return result, rss, err
}

func survives(err error) bool { return err == nil || errors.Is(err, ErrFunction) }

func (b *sandbox) close() {
	b.runtime.close()
	b.output.Close()
	<-b.flushed
}

func (b *sandbox) read(pipe *os.File, log func(string)) {
	defer close(b.flushed)
	defer pipe.Close()
	lines := bufio.NewScanner(pipe)
	lines.Buffer(nil, math.MaxInt)
	for lines.Scan() {
		text, marked := strings.CutSuffix(lines.Text(), flushMark)
		if text != "" {
			log(text)
		}
		if marked {
			b.flushed <- struct{}{}
		}
	}
}
