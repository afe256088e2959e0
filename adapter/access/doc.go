// Package access decides who may log in to a server, and what each user may do there.
//
// A store has one [Policy], which holds the rules and the stored users. Each server has a [Gate], which follows that
// policy and gives every client a [Session]. The Kafka server, the Pulsar server and the console all ask the session.
//
// Permissions are off until they are asked for. Once on, whatever no rule allows is denied. They guard the
// servers only: whoever can open the store itself can do everything.
//
// # Files
//
//	rule.go      resources, operations and rules
//	policy.go    the stored policy
//	verifier.go  what is stored in place of a password
//	index.go     finding the rules for a request
//	gate.go      a server's copy of the policy
//	login.go     telling who a client is
//	throttle.go  slowing repeated wrong logins
//	session.go   the decisions
package access
