// Package profile turns a seccomp profile in the OCI format, or the built-in
// allowlist, into filters. It must never accept a setting that it does not enforce.
package profile
