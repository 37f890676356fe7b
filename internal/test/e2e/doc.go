// Package e2e holds the tests and benchmarks that drive the built postern with
// real clients. They must never run outside a sealed lab.
package e2e
