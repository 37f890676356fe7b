// Package surface holds the tests of the source as a whole: the exported Go API, what
// is linked, and the manual's list of packages. It must never be imported.
package surface
