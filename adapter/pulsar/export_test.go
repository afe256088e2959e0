package pulsar

import "net/http"

// Patterns returns those of a handler from [Server.Admin].
func Patterns(admin http.Handler) []string { return admin.(*routes).patterns }

// AddRoute gives a handler from [Server.Admin] a route that does nothing, and has no rule for who may take it.
func (s *Server) AddRoute(admin http.Handler, pattern string) {
	route(s, admin.(*routes), pattern, func(*request) (nothing, error) { return nil, nil })
}
