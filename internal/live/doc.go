// Package live lets a command work on a directory that another process, its holder, has open.
//
// [Store] is what the commands need. [Local] does it on an open store. [Client] has the holder do it,
// where [Serve] passes each request to a Local. So a command is written once, and gets the same answers either way.
//
// # The socket
//
// The holder listens at tmp/control/socket in the directory. Every release empties tmp/ when it opens
// the directory, so a socket that a killed process has left needs no care, and backups leave it out.
// control/ has mode 0700 from the moment that it exists. Each end also asks the kernel who the other is,
// because anyone who can write to the directory could put another control/ in its place.
//
// # The protocol
//
// Each request is HTTP/1.1 on a connection of its own: a POST of JSON to /VERSION/NAME.
// An append's entries follow the JSON as bytes.
//
//	client                            holder
//	headers, Expect: 100-continue  →
//	                               ←  100 Continue
//	the request                    →
//	                               ←  200 OK, any number of event frames, one end frame
//
//	frame: kind (1 byte) │ length (4 bytes, big-endian) │ payload
//
// The end frame has the result and the error. If a connection fails before the request is sent, nothing
// has happened. If it fails later, a request that changes something is MayHaveCommitted.
//
// A holder refuses a request that has a field which it does not know, so an option is never ignored. Any
// other change that an older peer would misread needs a new version. /hello keeps its form in every version.
package live
