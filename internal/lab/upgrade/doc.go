// Package upgrade tests that a deployment of the last release can be upgraded in
// mid-drain. `make check-upgrade` builds that release and runs the tests.
package upgrade
