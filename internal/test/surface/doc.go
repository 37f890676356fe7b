// Package surface holds the tests of what a release promises to programs: the exported
// Go API, and the direction of imports. It must never be imported.
package surface
