// Package console serves a web page through which an operator watches and steers
// a supervisor. It must never listen beyond loopback, tell or do anything for a
// request without its token, or let a client's text become markup.
package console
