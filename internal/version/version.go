// Package version names the build.
package version

// Version is set by the linker. See the Makefile.
var Version = "dev"
