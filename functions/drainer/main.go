// Command drainer is the Lambda function.
package main

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/aws/aws-lambda-go/lambda"
	"github.com/aws/aws-lambda-go/lambdacontext"

	"lastcall/internal/handler"
	"lastcall/internal/report"
)

// memoryPerCPU is the size, in MB, at which Lambda gives a function one whole CPU.
const memoryPerCPU = 1769

func main() {
	// Lambda shows two CPUs at any size, and threads that spin use up the share.
	runtime.GOMAXPROCS(1 + max(lambdacontext.MemoryLimitInMB-1, 0)/memoryPerCPU)
	// Left alone, the collector lets the heap double, and Lambda would kill a storm's carrier.
	if size := int64(lambdacontext.MemoryLimitInMB); size > 0 {
		debug.SetMemoryLimit(size * 3 / 4 << 20)
	}

	h, err := handler.New(context.Background(), os.Environ(), os.Stdout)
	if err != nil {
		report.NewLogger(os.Stdout, 0).Error("cannot start", report.KeyError, err)
		os.Exit(1)
	}
	lambda.Start(h)
}
